"""Finds the login for an image's registry, as the `docker` command does."""

import base64
import json
import subprocess
from typing import Any

from fairshare.docker_engine import config_folder
from fairshare.errors import SetupError
from fairshare_agent.docker.references import HUB, host_of, repository_of

_HUB_SERVER = "https://index.docker.io/v1/"
_HELPER_SECONDS = 30
_HELPER_HAS_NONE = b"credentials not found"


def login_headers(image: str) -> dict[str, str]:
    """What passes the login to the engine. It blocks, as `login_for` does."""
    if (login := login_for(image)) is None:
        return {}
    login["serveraddress"] = _server(host_of(repository_of(image)))
    return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(login).encode()).decode()}


def login_for(image: str) -> dict[str, str] | None:
    """Reads the config file afresh and may run a credential helper, so it blocks."""
    registry = host_of(repository_of(image))
    path = config_folder() / "config.json"
    try:
        config = json.loads(path.read_bytes().strip() or b"{}")
        if helper := _entry(config.get("credHelpers"), registry) or config.get("credsStore"):
            return _ask_helper(helper, _server(registry))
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


def _server(registry: str) -> str:
    return _HUB_SERVER if registry == HUB else registry


def _entry(table: dict[str, Any] | None, registry: str) -> Any:
    return next((entry for address, entry in (table or {}).items() if host_of(address) == registry), None)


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
