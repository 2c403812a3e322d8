"""The TOML file that `apply`, `dev` and `simulate` read."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairshare.config.fields import Name, describe, nearest
from fairshare.config.job_type import JobType
from fairshare.config.payload_schema import compile_schema
from fairshare.config.policy import PolicySettings
from fairshare.config.tenant import TenantSettings
from fairshare.errors import InvalidError

KEY_DEPTH = 3
"""As in `job_types.NAME.env`. A table at this depth is one value, which replaces the old one whole."""


def require_known(kind: str, name: str, known: dict[str, Any]) -> None:
    if name not in known:
        raise InvalidError(f"unknown {kind} {name!r}; {nearest(name, list(known))}")


def check_job_type(job_type: JobType, policy: PolicySettings) -> None:
    """Refuse a type that names a size or tier which the policy lacks, or whose schema is invalid."""
    for size in filter(None, (job_type.size, job_type.max_size)):
        require_known("size", size, policy.sizes)
    for tier in job_type.tiers or ():
        require_known("tier", tier, policy.tiers)
    if job_type.payload_schema:
        compile_schema(job_type.payload_schema)
    order = list(policy.sizes)
    if job_type.size and job_type.max_size and order.index(job_type.size) > order.index(job_type.max_size):
        raise InvalidError(f"max_size {job_type.max_size!r} is smaller than size {job_type.size!r}")


class Config(PolicySettings):
    """The policy, with job types and tenants."""

    job_types: dict[Name, JobType] = {}
    tenants: dict[Name, TenantSettings] = {}

    def updated(self, changes: dict[str, Any]) -> "Config":
        """A copy with the keys that `changes` names replaced, and all others as they were."""
        try:
            config = Config.model_validate(_merge(self.model_dump(mode="json"), changes))
        except ValidationError as error:
            raise InvalidError(describe(error)) from None
        for job_type in config.job_types.values():
            check_job_type(job_type, config)
        for tenant in config.tenants.values():
            require_known("tier", tenant.tier, config.tiers)
        return config


def _merge(old: dict[str, Any], new: dict[str, Any], depth: int = 1) -> dict[str, Any]:
    merged = dict(old)
    for key, value in new.items():
        mergeable = depth < KEY_DEPTH and isinstance(value, dict) and isinstance(old.get(key), dict)
        merged[key] = _merge(old[key], value, depth + 1) if mergeable else value
    return merged


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InvalidError(f"{path} is not valid TOML: {error}{_hint(text, str(error))}") from None
    except RecursionError:
        raise InvalidError(f"{path} is nested too deeply") from None


def _hint(text: str, message: str) -> str:
    """Names what the parser stopped at, where a person would not see the fault: a curly quote, say."""
    if not (place := re.search(r"line (\d+), column (\d+)", message)):
        return ""
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
    if not rest[:1].isascii():
        return f"; there is a {unicodedata.name(rest[0], 'special character').lower()} there"
    if rest.startswith("```"):
        return "; remove the Markdown fence"
    return '; text needs quotes, as in "3GiB"' if re.match(r"[A-Za-z]", rest) and place[2] != "1" else ""
