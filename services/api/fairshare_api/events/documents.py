"""An event as JSON, the same in a webhook and in a stream."""

from enum import StrEnum

import msgspec

from fairshare.core.lifecycle import State
from fairshare.store.outbox import Event


class EventType(StrEnum):
    QUEUED = "job.queued"
    ASSIGNED = "job.assigned"
    RUNNING = "job.running"
    CANCEL_REQUESTED = "job.cancel_requested"
    COMPLETED = "job.completed"
    FAILED = "job.failed"
    CANCELLED = "job.cancelled"
    TIMED_OUT = "job.timed_out"
    BATCH_COMPLETED = "batch.completed"


def encode_event(event: Event) -> bytes:
    data = _batch(event) if event.type == EventType.BATCH_COMPLETED else _job(event)
    return msgspec.json.encode(
        {
            "id": event.id,
            "type": event.type,
            "timestamp": event.created_at,
            "data": {"id": event.subject_id, "tenant": event.tenant, **data},
        }
    )


def _job(event: Event) -> dict[str, object]:
    asked_to_stop = event.type == EventType.CANCEL_REQUESTED
    return {
        "type": event.job_type,
        "state": State.RUNNING if asked_to_stop else event.type.removeprefix("job."),
        "attempt": event.attempt,
        "labels": msgspec.Raw(event.labels or "{}"),
        "batch_id": event.batch_id,
        "result": msgspec.Raw(event.result or b"null"),
        "error": event.error,
        "error_code": event.error_code,
        "cpu_seconds": None if event.cpu_ms is None else event.cpu_ms / 1000,
        "erased": event.job_type is None,
    }


def _batch(event: Event) -> dict[str, object]:
    return {
        "total": event.batch_total,
        "counts": msgspec.Raw(event.batch_counts or "{}"),
        "erased": event.batch_total is None,
    }
