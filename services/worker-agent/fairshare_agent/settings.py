"""The agent's settings. Each is a `FAIRSHARE_*` variable, and the common ones are also options."""

import re
import socket
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ByteSize, DirectoryPath, Field, FilePath, field_validator
from pydantic_settings import NoDecode

from fairshare.certs import DISPATCHER_NAME
from fairshare.config.fields import Count, Name, Seconds, SecondsOrZero
from fairshare.config.policy import KIB, MIB
from fairshare.config.slots import parse_slots
from fairshare.service import ServiceSettings

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})")


class AgentSettings(ServiceSettings):
    slots: Annotated[dict[str, int], NoDecode]
    agent_name: Name = Field(default_factory=socket.gethostname)
    runtime: Literal["docker", "process"] = "docker"
    drain_seconds: SecondsOrZero = 15

    dispatchers: Annotated[list[tuple[str, int]], NoDecode]
    dispatcher_name: str = DISPATCHER_NAME
    tls_ca: FilePath
    agent_cert: FilePath
    agent_key: FilePath

    pull: Literal["missing", "always", "never"] = "missing"
    tag_check_seconds: Seconds = 60
    pull_stall_seconds: Seconds = 60
    cgroup_root: Path = Path("/sys/fs/cgroup")
    scratch_bytes: Annotated[ByteSize, Field(ge=MIB)] | None = None
    disk_reserve_bytes: ByteSize = ByteSize(2_048 * MIB)
    disk_folder: DirectoryPath | None = None
    max_pids: Count = 1_024
    log_bytes_per_second: Annotated[ByteSize, Field(ge=64 * KIB)] = ByteSize(16 * MIB)
    poll_seconds: Seconds = 1
    reconcile_seconds: Seconds = 60

    @field_validator("slots", mode="before")
    @classmethod
    def _parse_slots(cls, value: object) -> object:
        return parse_slots(value) if isinstance(value, str) else value

    @field_validator("dispatchers", mode="before")
    @classmethod
    def _parse_dispatchers(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return [_parse_address(item) for item in re.findall(r"[^,;\s]+", value) or [value]]


def _parse_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if match is None or not 0 < int(match[3]) < 65_536:
        raise ValueError(f"{text[:64]!r} is not HOST:PORT")
    return match[1] or match[2], int(match[3])
