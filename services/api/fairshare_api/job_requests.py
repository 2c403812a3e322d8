"""What a tenant sends to submit jobs, and its check against the job type and the limits."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import jsonschema_rs
import msgspec
from msgspec import Meta, Raw

from fairshare.config.fields import YEAR_SECONDS, nearest
from fairshare.config.job_type import JobType
from fairshare.config.payload_schema import check_payload, compile_schema
from fairshare.config.policy import MIB
from fairshare.config.rules import to_ms
from fairshare.errors import InvalidError
from fairshare.json_limits import check_nesting
from fairshare.store.jobs import NULL
from fairshare.store.policy import Catalog
from fairshare.store.submit import JobSpec
from fairshare_api.parameters import epoch_ms
from fairshare_api.problems import RefusedError, too_large

Name = Annotated[str, Meta(max_length=128)]
Seconds = Annotated[float, Meta(ge=0.001, le=10 * YEAR_SECONDS)]
LabelName = Annotated[str, Meta(pattern=r"^[^=\x00]+$", max_length=64)]
LabelValue = Annotated[str, Meta(pattern=r"^[^\x00]*$", max_length=256)]


class NewJob(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """What is left out or null comes from the job's type."""

    type: Name
    payload: Raw = msgspec.field(default_factory=lambda: NULL)
    size: Name | None = None
    est_cpu_seconds: Seconds | None = None
    timeout_seconds: Seconds | None = None
    max_attempts: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    priority: Annotated[int, Meta(ge=-1_000_000_000, le=1_000_000_000)] | None = None
    run_at: Annotated[datetime, Meta(tz=True)] | None = None
    labels: Annotated[dict[LabelName, LabelValue], Meta(max_length=32)] | None = None
    start_within_seconds: Seconds | None = None


class NewBatch(msgspec.Struct, forbid_unknown_fields=True):
    jobs: Annotated[list[NewJob], Meta(min_length=1)]


_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode_exactly = msgspec.json.Decoder(float_hook=lambda digits: Raw(digits.encode())).decode


def fingerprint(body: bytes) -> bytes:
    """The same for two bodies that differ only in spacing and in the order of keys.

    A large body is taken as it is, since parsing it whole could take many times its size in memory.
    """
    if len(body) <= MIB:
        with suppress(msgspec.DecodeError, RecursionError):
            body = _encode_sorted(_decode_exactly(body))
    return hashlib.sha256(body).digest()[:16]


@dataclass(frozen=True, slots=True)
class _Bounds:
    """What is worked out once for each job type."""

    job_type: JobType
    default_size: str
    sizes: Sequence[str]
    validator: jsonschema_rs.Validator | None


class Checker:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._limits = catalog.policy.limits
        self._bounds: dict[str, _Bounds] = {}

    def check(self, job: NewJob, tier: str, retry_of: str | None = None) -> JobSpec:
        bounds = self._bounds.get(job.type) or self._bounds_of(job.type, tier)
        job_type = bounds.job_type
        if job_type.tiers is not None and tier not in job_type.tiers:
            raise RefusedError(403, "forbidden", f"the {tier} tier may not use the job type {job.type!r}")
        size = bounds.default_size if job.size is None else job.size
        if size not in bounds.sizes:
            raise InvalidError(f"size {size!r} is not one of this type's: {', '.join(bounds.sizes)}")
        timeout_seconds = _at_most("timeout_seconds", job.timeout_seconds, job_type.timeout_seconds)
        start_within_seconds = job.start_within_seconds or job_type.start_within_seconds
        return JobSpec(
            job.type,
            size,
            job.priority or 0,
            None if job.run_at is None else _run_at_ms(job.run_at),
            None if job.est_cpu_seconds is None else to_ms(job.est_cpu_seconds),
            to_ms(timeout_seconds),
            int(_at_most("max_attempts", job.max_attempts, job_type.max_attempts)),
            _encode(job.labels).decode() if job.labels else None,
            self._payload(bytes(job.payload), bounds),
            retry_of,
            None if start_within_seconds is None else to_ms(start_within_seconds),
        )

    def _payload(self, payload: bytes, bounds: _Bounds) -> bytes:
        if len(payload) > self._limits.max_payload_bytes:
            raise too_large(
                f"the payload has {len(payload)} bytes; the limit is {self._limits.max_payload_bytes}"
            )
        check_nesting(payload, self._limits.max_nesting)
        if bounds.validator is not None:
            check_payload(bounds.validator, payload)
        return payload

    def _bounds_of(self, name: str, tier: str) -> _Bounds:
        job_type = self.catalog.job_types.get(name)
        if job_type is None:
            known = list(usable_types(self.catalog, tier))
            hint = nearest(name, known) if known else "an operator must define one first"
            raise InvalidError(f"unknown job type {name!r}; {hint}")
        sizes = allowed_sizes(self.catalog, job_type)
        validator = compile_schema(job_type.payload_schema) if job_type.payload_schema else None
        self._bounds[name] = _Bounds(job_type, job_type.size or sizes[0], sizes, validator)
        return self._bounds[name]


def usable_types(catalog: Catalog, tier: str) -> dict[str, JobType]:
    return {name: t for name, t in sorted(catalog.job_types.items()) if t.tiers is None or tier in t.tiers}


def allowed_sizes(catalog: Catalog, job_type: JobType) -> list[str]:
    sizes = list(catalog.policy.sizes)
    return sizes[: sizes.index(job_type.size_limit) + 1] if job_type.size_limit else sizes


def _at_most(field: str, asked: float | None, most: float) -> float:
    if asked is not None and asked > most:
        raise InvalidError(f"{field} is {asked:g}; this job type allows at most {most:g}")
    return most if asked is None else asked


def _run_at_ms(run_at: datetime) -> int:
    run_at_ms = epoch_ms(run_at)
    if not 0 <= run_at_ms <= (time.time() + 10 * YEAR_SECONDS) * 1_000:
        raise InvalidError("run_at must be after 1970 and at most ten years from now")
    return run_at_ms
