"""What an operator lets tenants run."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ByteSize, Field, HttpUrl, ValidationInfo, model_validator

from fairshare.config.fields import STORED, Model, Name, Seconds, SecondsOrZero, Text
from fairshare.config.policy import MIB

MAX_COMMAND_BYTES = 256 * 1024
MAX_WORD_BYTES = 128 * 1024 - 1
"""The longest argument, or `NAME=value`, that Linux passes to a program."""

VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=128)]
Argument = Annotated[Text, Field(max_length=65_536)]
Words = Annotated[
    list[Argument], Field(max_length=256), BeforeValidator(lambda words: [] if words is None else words)
]
User = Annotated[
    str,
    Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.$-]*(:[A-Za-z0-9_][A-Za-z0-9_.$-]*)?$", max_length=128),
    BeforeValidator(lambda user: str(user) if isinstance(user, int) else user),
]


class JobType(Model):
    image: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/@-]*$", max_length=512)]
    command: Words = []
    """Replaces the image's ENTRYPOINT and drops its CMD. Empty keeps both."""
    args: Words = []
    """Replaces the image's CMD."""
    user: User | None = None
    """A name or number, with an optional `:group`. By default the image's, or 65534 if that is root."""
    workdir: Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=1_024)] | None = None
    """By default the image's."""
    disk: Annotated[ByteSize, Field(ge=MIB, le=2**50)] | None = None
    """Bytes of disk for a writable image and /tmp. Without it the image is read-only."""
    size: Name | None = None
    """The size of a job that names none; by default the smallest."""
    max_size: Name | None = None
    """The largest size that a job may ask for or escalate to."""
    est_cpu_seconds: Seconds = 60
    timeout_seconds: Seconds = 3_600
    """The default, and the most that a job may ask for."""
    start_within_seconds: Seconds | None = None
    """The default for how long a job may wait, from when it is due, for its first start."""
    max_attempts: Annotated[int, Field(ge=1, le=1_000_000)] = 3
    """The default, and the most that a job may ask for."""
    retry_backoff_seconds: SecondsOrZero = 1
    """The wait after a first failed run. It doubles with each further one."""
    retry_backoff_max_seconds: SecondsOrZero = 600
    permanent_exit_codes: Annotated[list[Annotated[int, Field(ge=1, le=255)]], Field(max_length=255)] = []
    env: Annotated[dict[VariableName, Text], Field(max_length=128)] = {}
    secret_env: Annotated[list[VariableName], Field(max_length=128)] = []
    """Names of variables whose values the agent has. The values are never stored."""
    network: Name | None = None
    prepare_url: HttpUrl | None = None
    payload_schema: dict[str, Any] | None = None
    tiers: list[Name] | None = None
    """The tiers that may use this type; by default all."""
    paused: bool = False
    escalate: bool = False
    preemptible: bool = False

    @property
    def size_limit(self) -> str | None:
        """The largest size that its jobs may have, or None for any."""
        return self.max_size or (None if self.escalate else self.size)

    @property
    def features(self) -> frozenset[str]:
        """What an agent must list in its Hello to be given these jobs."""
        needed = {name for name in ("args", "user", "workdir", "disk") if getattr(self, name)}
        return frozenset(needed if self.command else {*needed, "image_command"})

    @model_validator(mode="after")
    def _escalation_has_room(self) -> Self:
        if self.escalate and self.size is not None and self.size == self.max_size:
            raise ValueError("escalate needs a max_size above size, or a job has no size to move up to")
        return self

    @model_validator(mode="after")
    def _fits_a_frame_and_exec(self, info: ValidationInfo) -> Self:
        words = [*self.command, *self.args, *self.env, *self.env.values()]
        lengths = [len(word.encode(errors="replace")) for word in words]
        if sum(lengths) > MAX_COMMAND_BYTES:
            raise ValueError(f"command, args and env together may hold at most {MAX_COMMAND_BYTES:,} bytes")
        # A stored type must load whatever it holds. Agents hand its jobs back and name the limit.
        if info.context != STORED and max(lengths, default=0) > MAX_WORD_BYTES:
            raise ValueError(f"Linux passes no argument of more than {MAX_WORD_BYTES:,} bytes to a program")
        return self
