"""Builds the messages that carry settings and work to agents."""

from datetime import UTC, datetime

import msgspec

from fairshare.monitoring import tracing
from fairshare.protocol import worker_pb2 as pb
from fairshare.signing import signed_headers
from fairshare.store.policy import Catalog
from fairshare.store.rounds.dispatch import Assignment
from fairshare_dispatcher.session import Session


class Messages:
    """Valid for one catalog."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        settings, limits = catalog.policy.scheduler, catalog.policy.limits
        self.welcome = pb.Welcome(
            heartbeat_interval_ms=round(settings.heartbeat_interval_seconds * 1000),
            self_kill_after_ms=round(settings.self_kill_after_seconds * 1000),
            cancel_grace_ms=round(settings.cancel_grace_seconds * 1000),
            max_result_bytes=limits.max_result_bytes,
            max_progress_bytes=limits.max_progress_bytes,
            max_nesting=limits.max_nesting,
            max_log_bytes=limits.max_log_bytes,
        )
        self._specs: dict[tuple[str, str], tuple[pb.Spec, int]] = {}

    def assign(self, session: Session, number: int, assignment: Assignment, tenant: str) -> None:
        job = assignment.lease.job
        key = job.type, assignment.lease.booking.group
        spec, spec_bytes = self._specs.get(key) or self._specs.setdefault(key, self._spec(*key))
        prepare = self._prepare(assignment, tenant)
        if (traceparent := job.traceparent) and tracing.is_traced(traceparent):
            traceparent = tracing.attempt_context(traceparent, job.id, job.attempt)
        frame = session.out.open(
            spec_bytes + len(assignment.payload) + (prepare.ByteSize() if prepare else 0)
        )
        frame.assigned.add(
            slot=number,
            job=job.id,
            attempt=job.attempt,
            tenant=tenant,
            timeout_ms=job.timeout_ms,
            spec=spec,
            payload=assignment.payload,
            traceparent=traceparent,
            prepare=prepare,
        )

    def _spec(self, type_name: str, size_name: str) -> tuple[pb.Spec, int]:
        job_type, size = self.catalog.job_types[type_name], self.catalog.policy.sizes[size_name]
        spec = pb.Spec(
            type=type_name,
            image=job_type.image,
            command=job_type.command,
            args=job_type.args,
            user=job_type.user,
            workdir=job_type.workdir,
            disk_bytes=job_type.disk,
            env=job_type.env,
            secret_env=job_type.secret_env,
            network=job_type.network,
            memory_bytes=size.memory,
            millicpus=round(size.cpus * 1000),
        )
        # With room for the tenant's name and the trace context.
        return spec, spec.ByteSize() + 256

    def _prepare(self, assignment: Assignment, tenant: str) -> pb.Prepare | None:
        job = assignment.lease.job
        url = self.catalog.job_types[job.type].prepare_url
        if url is None:
            return None
        data = {
            "id": job.id,
            "tenant": tenant,
            "type": job.type,
            "attempt": job.attempt,
            "payload": msgspec.Raw(assignment.payload),
        }
        body = msgspec.json.encode({"type": "job.prepare", "timestamp": datetime.now(UTC), "data": data})
        headers = signed_headers(self.catalog.prepare_secret, f"prepare_{job.id}_{job.attempt}", body)
        return pb.Prepare(url=str(url), headers=headers, body=body)
