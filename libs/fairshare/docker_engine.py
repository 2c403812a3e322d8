"""Finds the Docker engine that the `docker` command would use, and says whether it can hold jobs to limits.

aiodocker's own search lets a saved context overrule `DOCKER_HOST`, and ignores `DOCKER_CONFIG`.
"""

import hashlib
import json
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiodocker import Docker

from fairshare.errors import SetupError

_DEFAULT_CONTEXT = "default"
_CONTROLLERS = {"MemoryLimit": "memory", "CpuCfsQuota": "cpu", "PidsLimit": "pids"}


@dataclass(frozen=True)
class Endpoint:
    address: str
    certificates: Path | None = None
    """A folder that may hold `ca.pem`, `cert.pem` and `key.pem`. With none, TLS is off."""
    verify: bool = True


def config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def current_context() -> str:
    if os.environ.get("DOCKER_HOST"):
        return _DEFAULT_CONTEXT
    try:
        saved = json.loads((config_folder() / "config.json").read_bytes())["currentContext"]
    except (OSError, ValueError, LookupError, TypeError):
        saved = None
    return os.environ.get("DOCKER_CONTEXT") or saved or _DEFAULT_CONTEXT


def find_endpoint(context: str | None = None) -> Endpoint:
    context = context or current_context()
    return _from_environment() if context == _DEFAULT_CONTEXT else _from_context(context)


def open_docker(context: str | None = None) -> Docker:
    """A client, which has not connected yet."""
    endpoint = find_endpoint(context)
    scheme, _, place = endpoint.address.rpartition("://")
    try:
        if scheme not in ("", "tcp", "http", "https"):
            return Docker(endpoint.address)
        if endpoint.certificates is None:
            return Docker(f"{scheme or 'tcp'}://{place}")
        return Docker(f"https://{place}", ssl_context=_tls(endpoint.certificates, verify=endpoint.verify))
    except (ValueError, OSError, ImportError) as error:
        raise SetupError(f"cannot use the Docker engine at {endpoint.address}: {error}") from None


async def check_engine(docker: Docker) -> Mapping[str, Any]:
    """Refuse an engine that would drop a job's limits or bill it wrongly. The result is its `docker info`."""
    components = (await docker.version()).get("Components") or []
    if any("podman" in component["Name"].lower() for component in components):
        raise SetupError(
            "the engine is Podman, which would bill its own helper process to each job; "
            "set DOCKER_HOST to a Docker engine"
        )
    info: Mapping[str, Any] = await docker.system.info()
    if info["OSType"] != "linux":
        raise SetupError(f"the Docker engine runs {info['OSType']} containers; switch it to Linux containers")
    # Rootless Docker with no cgroups accepts every limit and applies none.
    uncontrolled = info["CgroupDriver"] == "none"
    if missing := [name for field, name in _CONTROLLERS.items() if uncontrolled or not info.get(field)]:
        raise SetupError(
            f"the Docker engine cannot limit jobs, as it lacks these cgroup controllers: {', '.join(missing)}"
            "; enable them in the kernel, or for rootless Docker, delegate them under cgroup v2"
        )
    return info


def _from_environment() -> Endpoint:
    sockets = [
        Path("/var/run/docker.sock"),
        Path("/run/docker.sock"),
        Path.home() / ".docker/run/docker.sock",
    ]
    address = os.environ.get("DOCKER_HOST", "").strip()
    address = address or f"unix://{next(filter(Path.is_socket, sockets), sockets[0])}"
    verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    if not verify and not os.environ.get("DOCKER_TLS"):
        return Endpoint(address)
    return Endpoint(address, Path(os.environ.get("DOCKER_CERT_PATH") or config_folder()), verify)


def _from_context(context: str) -> Endpoint:
    contexts, key = config_folder() / "contexts", hashlib.sha256(context.encode()).hexdigest()
    try:
        saved = json.loads((contexts / "meta" / key / "meta.json").read_bytes())["Endpoints"]["docker"]
        address, verify = saved["Host"], not saved.get("SkipTLSVerify")
    except (OSError, ValueError, LookupError, TypeError):
        raise SetupError(
            f"the Docker context {context!r} cannot be read from {contexts}; "
            "choose another with `docker context use`, or set DOCKER_HOST"
        ) from None
    certificates = contexts / "tls" / key / "docker"
    return Endpoint(address, certificates if certificates.is_dir() or not verify else None, verify)


def _tls(folder: Path, *, verify: bool) -> ssl.SSLContext:
    ca, cert = folder / "ca.pem", folder / "cert.pem"
    tls = ssl.create_default_context(cafile=ca if ca.exists() else None)
    # Python 3.13 turns this on, and it refuses the CA that Docker's own guide has people make.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if cert.exists():
        tls.load_cert_chain(cert, folder / "key.pem")
    return tls
