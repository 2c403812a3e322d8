"""Makes what an agent sends safe to store. One agent's bad message must not fail a round for all."""

import re

from fairshare.config.fields import YEAR_SECONDS
from fairshare.config.policy import Limits
from fairshare.core.lifecycle import Event, Stop
from fairshare.errors import InvalidError
from fairshare.json_limits import check_size, check_value
from fairshare.protocol import MAX_AGENT_SLOTS
from fairshare.protocol import worker_pb2 as pb
from fairshare.store.rounds.records import Ending

_MAX_TEXT = 2_000
_MAX_FEATURES = 64
_MAX_RETRY_AFTER_MS = 1000 * YEAR_SECONDS
_LABEL = re.compile(r"[^\x00-\x1f\x7f/]{1,253}")
_JOB_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_MEANINGS: dict[int, tuple[Event, Stop | None]] = {
    pb.OUTCOME_COMPLETED: (Event.COMPLETE, None),
    pb.OUTCOME_OUT_OF_MEMORY: (Event.OUTGROW, None),
    pb.OUTCOME_STOPPED: (Event.LOSE, None),
    pb.OUTCOME_LOST: (Event.LOSE, None),
    pb.OUTCOME_TIMED_OUT: (Event.LOSE, Stop.TIMEOUT),
    pb.OUTCOME_DRAINED: (Event.LOSE, Stop.DRAIN),
}


def hello_fault(common_name: str, hello: pb.Hello) -> str | None:
    for what, label in (
        ("the certificate's common name", common_name),
        ("the agent's name", hello.agent),
        ("the instance", hello.instance),
    ):
        if not _LABEL.fullmatch(label):
            return f"{what} must have 1 to 253 characters, with no slash or control character"
    if not 0 < len(hello.slot_sizes) <= MAX_AGENT_SLOTS:
        return f"an agent must have 1 to {MAX_AGENT_SLOTS:,} slots"
    return None


def features(hello: pb.Hello) -> list[str]:
    return [name for name in hello.features[:_MAX_FEATURES] if _LABEL.fullmatch(name)]


def is_attempt(job: str, attempt: int) -> bool:
    return attempt < 2**31 and _JOB_ID.fullmatch(job) is not None


def bigint(value: int) -> int:
    return min(value, 2**63 - 1)


def text(value: str) -> str | None:
    return value[:_MAX_TEXT].replace("\x00", "\ufffd") or None


def progress(raw: bytes, limits: Limits) -> bytes | None:
    return raw if raw and not _json_fault(raw, limits.max_progress_bytes, limits) else None


def ending(report: pb.Finished, limits: Limits) -> tuple[Event, Stop | None, Ending]:
    """The event, the reason for which the agent itself stopped the attempt if it did, and the details."""
    event, stop = _MEANINGS.get(report.outcome, (Event.FAIL, None))
    details = Ending(
        text(report.error),
        report.permanent,
        report.cpu_ms,
        report.cpu_sampled,
        bigint(report.peak_memory_bytes) or None,
        report.exit_code if report.HasField("exit_code") else None,
        report.result or None,
        progress(report.progress, limits),
    )
    if event is Event.FAIL:
        details.error_code = text(report.error_code)
        if report.HasField("retry_after_ms"):
            details.retry_after_ms = min(report.retry_after_ms, _MAX_RETRY_AFTER_MS)
    if details.result and (fault := _json_fault(details.result, limits.max_result_bytes, limits)):
        details.result = None
        if event is Event.COMPLETE:
            event, details.error, details.permanent = Event.FAIL, f"the result was refused: {fault}", True
    return event, stop, details


def _json_fault(raw: bytes, max_bytes: int, limits: Limits) -> str | None:
    try:
        check_size(raw, max_bytes)
        check_value(raw, limits.max_nesting)
    except InvalidError as error:
        return str(error)
    return None
