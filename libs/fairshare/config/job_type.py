"""What an operator lets tenants run."""

from typing import Annotated, Any, Self

from pydantic import Field, HttpUrl, model_validator

from fairshare.config.fields import Model, Name, Seconds, SecondsOrZero, Text

MAX_COMMAND_BYTES = 256 * 1024

VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=128)]
Argument = Annotated[Text, Field(max_length=65_536)]


class JobType(Model):
    image: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/@-]*$", max_length=512)]
    command: Annotated[list[Argument], Field(min_length=1, max_length=256)]
    size: Name | None = None
    """The size of a job that names none; by default the smallest."""
    max_size: Name | None = None
    """The largest size that a job may ask for or escalate to."""
    est_cpu_seconds: Seconds = 60
    timeout_seconds: Seconds = 3_600
    """The default, and the most that a job may ask for."""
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

    @model_validator(mode="after")
    def _escalation_has_room(self) -> Self:
        if self.escalate and self.size is not None and self.size == self.max_size:
            raise ValueError("escalate needs a max_size above size, or a job has no size to move up to")
        return self

    @model_validator(mode="after")
    def _fits_a_frame(self) -> Self:
        words = [*self.command, *self.env, *self.env.values()]
        if sum(len(word.encode(errors="replace")) for word in words) > MAX_COMMAND_BYTES:
            raise ValueError(f"command and env together may hold at most {MAX_COMMAND_BYTES} bytes")
        return self
