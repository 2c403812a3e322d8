"""Fairshare's services as real processes on loopback, any number of each, over a migrated database."""

import hashlib
import os
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import httpx

from fairshare.apply import apply
from fairshare.certs import Certificates
from fairshare.dev.process import HOST, Process, free_port, is_listening, run_blocking
from fairshare.errors import SetupError

SYSTEM_VARIABLES = frozenset(
    f"FAIRSHARE_{name}"
    for name in (
        *("URL", "ADMIN_TOKEN", "API_KEY", "DATABASE_URL", "API_LISTEN", "METRICS_LISTEN", "TLS_CA"),
        *("DISPATCHER_LISTEN", "DISPATCHER_CERT", "DISPATCHER_KEY", "DISPATCHERS", "AGENT_CERT", "AGENT_KEY"),
    )
)
"""Those that describe one system. Inherited values are about another, so no service sees them."""

Variables = Mapping[str, str]
_NONE: Variables = {}


class Service(Process):
    """`env` and `command` can be changed between a stop and a start. The port stays."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: Path,
        env: Variables,
        port: int | None,
        is_ready: Callable[[], bool],
    ) -> None:
        super().__init__(name, command, log, dict(env))
        self.port = port
        self.is_ready = is_ready

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def start(self) -> None:
        """Like `spawn`, but returns only once it is ready."""
        self.spawn()
        self.wait_until(self.is_ready)

    def restart(self) -> None:
        self.stop()
        self.start()


class LocalSystem:
    """Leaving its `with` block stops every service.

    Each `add_*` starts a process and returns at once; `wait_until_ready` waits for them all. Its `env`
    adds variables, and its `command` stands in for `python -m PACKAGE.main`. All methods block, and
    may be called from a coroutine.
    """

    def __init__(self, directory: Path, database_url: str, admin_token: str | None = None) -> None:
        self.directory = directory.absolute()
        self.database_url = database_url
        self.admin_token = admin_token or secrets.token_urlsafe(32)
        self.certs = Certificates.issue(self.directory / "certs")
        self.env = {name: value for name, value in os.environ.items() if name not in SYSTEM_VARIABLES}
        """What every service added from now on starts with."""
        self.apis: list[Service] = []
        self.dispatchers: list[Service] = []
        self.reapers: list[Service] = []
        self.agents: list[Service] = []
        self._http = httpx.Client(trust_env=False, timeout=30)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def services(self) -> list[Service]:
        return [*self.apis, *self.dispatchers, *self.reapers, *self.agents]

    @property
    def url(self) -> str:
        """The first API's."""
        return self.apis[0].url

    def add_api(
        self, port: int | None = None, env: Variables = _NONE, command: Sequence[str] | None = None
    ) -> Service:
        port = port or free_port()
        own = {"FAIRSHARE_API_LISTEN": f"{HOST}:{port}", "FAIRSHARE_ADMIN_TOKEN": self.admin_token}
        return self._add_server(self.apis, "api", {**own, **env}, command, port, lambda: self._answers(port))

    def add_dispatcher(
        self, port: int | None = None, env: Variables = _NONE, command: Sequence[str] | None = None
    ) -> Service:
        port = port or free_port()
        own = {
            "FAIRSHARE_DISPATCHER_LISTEN": f"{HOST}:{port}",
            "FAIRSHARE_TLS_CA": str(self.certs.ca),
            "FAIRSHARE_DISPATCHER_CERT": str(self.certs.dispatcher.cert),
            "FAIRSHARE_DISPATCHER_KEY": str(self.certs.dispatcher.key),
        }
        return self._add_server(
            self.dispatchers, "dispatcher", {**own, **env}, command, port, lambda: is_listening(port)
        )

    def add_reaper(self, env: Variables = _NONE, command: Sequence[str] | None = None) -> Service:
        return self._add_server(self.reapers, "reaper", env, command, None, lambda: True)

    def add_agent(
        self,
        slots: str = "sm=2",
        runtime: str = "docker",
        *,
        name: str | None = None,
        drain_seconds: float = 0,
        env: Variables = _NONE,
        command: Sequence[str] | None = None,
    ) -> Service:
        """An agent of all the dispatchers so far. The service's `name` is its `--name`."""
        # An agent sweeps containers by its name: the same after a restart, but no other system's.
        suffix = hashlib.sha256(bytes(self.directory)).hexdigest()[:8]
        label = f"agent-{len(self.agents) + 1}"
        name = name or f"{label}-{suffix}"
        flags = [f"--slots={slots}", f"--name={name}", f"--runtime={runtime}"]
        flags.append(f"--drain-seconds={drain_seconds:g}")
        agent = Service(
            name,
            [*(command or _module("agent")), *flags],
            self._log(label),
            {**self.env, **self.agent_variables(), **env},
            None,
            lambda: self.agent_state(name) in ("connected", "draining"),
        )
        return _launch(self.agents, agent)

    def agent_variables(self) -> dict[str, str]:
        """All that an agent needs to join."""
        return {
            "FAIRSHARE_DISPATCHERS": ",".join(dispatcher.address for dispatcher in self.dispatchers),
            "FAIRSHARE_TLS_CA": str(self.certs.ca),
            "FAIRSHARE_AGENT_CERT": str(self.certs.agent.cert),
            "FAIRSHARE_AGENT_KEY": str(self.certs.agent.key),
        }

    def wait_until_ready(self) -> None:
        """Raises `SetupError`, with its last words, if a service ends instead."""
        for service in self.services:
            service.wait_until(service.is_ready)

    def require_running(self) -> None:
        for service in self.services:
            service.require_running()

    def stop(self) -> None:
        # Agents go first, while a dispatcher is there to take their jobs back.
        for group in (self.agents, [*self.apis, *self.dispatchers, *self.reapers]):
            for service in group:
                service.ask_to_stop()
            for service in group:
                service.wait_or_kill()
        self._http.close()

    def apply(self, changes: dict[str, Any], slots: Mapping[str, int] | None = None) -> None:
        """As `fairshare apply` does with a file's contents."""
        run_blocking(apply(self.database_url, changes, slots=slots))

    def request(self, method: str, path: str, *, key: str | None = None, **options: Any) -> httpx.Response:
        """Call a running API with a tenant's key or else the admin token. The options are httpx's."""
        api = next((api for api in self.apis if api.running), self.apis[0])
        headers = {"Authorization": f"Bearer {key or self.admin_token}", **options.pop("headers", {})}
        return self._http.request(method, api.url + path, headers=headers, **options)

    def add_tenant(self, name: str, tier: str = "gold", **plan: Any) -> str:
        """Create or replace a tenant, and return a new key for it."""
        self.request("PUT", f"/v1/admin/tenants/{name}", json={"tier": tier, **plan}).raise_for_status()
        return self.add_key(name)

    def add_key(self, tenant: str) -> str:
        return str(self.request("POST", f"/v1/admin/tenants/{tenant}/keys").raise_for_status().json()["key"])

    def _add_server(
        self,
        group: list[Service],
        kind: str,
        env: Variables,
        command: Sequence[str] | None,
        port: int | None,
        is_ready: Callable[[], bool],
    ) -> Service:
        name = f"{kind}-{len(group) + 1}"
        env = {**self.env, "FAIRSHARE_DATABASE_URL": self.database_url, **env}
        return _launch(group, Service(name, command or _module(kind), self._log(name), env, port, is_ready))

    def _log(self, name: str) -> Path:
        return self.directory / "logs" / f"{name}.log"

    def _answers(self, port: int) -> bool:
        try:
            return self._http.get(f"http://{HOST}:{port}/readyz").is_success
        except httpx.TransportError:
            return False

    def agent_state(self, agent: str) -> str | None:
        if not self.apis:
            raise SetupError("only an API can tell whether an agent is connected; add one")
        try:
            workers = self.request("GET", "/v1/admin/workers").raise_for_status().json()["items"]
        except httpx.HTTPError:
            return None
        return next((w["state"] for w in workers if w["name"].rpartition("/")[2] == agent), None)


def _module(kind: str) -> list[str]:
    # -P keeps files in the current folder from shadowing the installed packages.
    return [sys.executable, "-P", "-m", f"fairshare_{kind}.main"]


def _launch(group: list[Service], service: Service) -> Service:
    group.append(service)
    service.spawn()
    return service
