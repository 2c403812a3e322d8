"""Finds the login for an image's registry, as the `docker` command does."""

import base64
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from fairshare.errors import SetupError

_HUB = "docker.io"
_HUB_SERVER = "https://index.docker.io/v1/"
_HELPER_SECONDS = 30
_HELPER_HAS_NONE = b"credentials not found"


def qualified(image: str) -> str:
    """The name with its registry first."""
    first, slash, _ = image.partition("/")
    return image if slash and ("." in first or ":" in first or first == "localhost") else f"{_HUB}/{image}"


def login_for(image: str) -> dict[str, str] | None:
    """Reads the config file afresh and may run a credential helper, so it blocks."""
    registry = _host(qualified(image))
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    try:
        config = json.loads(path.read_bytes().strip() or b"{}")
        if helper := _entry(config.get("credHelpers"), registry) or config.get("credsStore"):
            return _ask_helper(helper, _HUB_SERVER if registry == _HUB else registry)
        return _stored_login(_entry(config.get("auths"), registry) or {})
    except FileNotFoundError:
        return None
    except OSError as error:
        fault = f"cannot be read: {error.strerror}"
    except json.JSONDecodeError as error:
        fault = f"is not JSON at line {error.lineno}: {error.msg}"
    except (ValueError, AttributeError, TypeError):
        fault = 'is not of the form {"auths": {"REGISTRY": {"auth": "base64 of USER:PASSWORD"}}}'
    raise SetupError(f"the agent's Docker config file {fault}")


def _host(address: str) -> str:
    host = address.split("://")[-1].partition("/")[0].lower()
    return _HUB if host in ("index.docker.io", "registry-1.docker.io") else host


def _entry(table: dict[str, Any] | None, registry: str) -> Any:
    return next((entry for address, entry in (table or {}).items() if _host(address) == registry), None)


def _stored_login(entry: dict[str, str]) -> dict[str, str] | None:
    if entry.get("identitytoken"):
        return {"identitytoken": entry["identitytoken"]}
    if entry.get("auth"):
        username, password = base64.b64decode(entry["auth"]).decode().split(":", 1)
        return {"username": username, "password": password}
    return {key: entry[key] for key in ("username", "password") if key in entry} or None


def _ask_helper(helper: str, server: str) -> dict[str, str] | None:
    program = f"docker-credential-{helper}"
    try:
        reply = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS
        )
        if reply.returncode and _HELPER_HAS_NONE in reply.stdout:
            return None
        reply.check_returncode()
        login = json.loads(reply.stdout)
        if login["Username"] == "<token>":
            return {"identitytoken": login["Secret"]}
        return {"username": login["Username"], "password": login["Secret"]}
    except (OSError, subprocess.SubprocessError, ValueError, KeyError) as error:
        raise SetupError(f"the credential helper {program} failed: {type(error).__name__}") from None
