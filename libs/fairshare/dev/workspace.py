"""`fairshare dev`: a local system that keeps its data, keys and ports in a folder."""

import fcntl
import os
import secrets
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import msgspec

from fairshare.certs import write_atomically
from fairshare.config.file import read_toml
from fairshare.config.slots import parse_slots
from fairshare.dev.images import docker_problem
from fairshare.dev.interrupts import uninterrupted_cleanup
from fairshare.dev.postgres import Postgres, forget_other_servers
from fairshare.dev.process import Process, free_port, port_problem
from fairshare.dev.system import LocalSystem
from fairshare.errors import SetupError
from fairshare.store.migrate import migrate

TENANT = "dev"

_PRIVATE_URL = "FAIRSHARE_DEV_DATABASE_URL"
_MAX_RESTARTS_A_MINUTE = 10


@dataclass(frozen=True)
class Options:
    directory: Path
    port: int | None
    slots: str | None
    """None for no agent."""
    runtime: str
    config: Path | None


class State(msgspec.Struct):
    """What stays the same from one run to the next."""

    admin_token: str = msgspec.field(default_factory=lambda: secrets.token_hex(24))
    api_key: str = ""
    api_port: int = 8080
    dispatcher_port: int = 0
    postgres_port: int = 0


def run_dev(options: Options) -> None:
    with suppress(KeyboardInterrupt), uninterrupted_cleanup() as stack:
        _lock(options.directory, stack)
        # Scripts wait for this file, so it exists only while the system is up.
        env_file = options.directory / "env"
        env_file.unlink(missing_ok=True)
        state_file = options.directory / "state.json"
        state = _load_state(state_file)
        _check_docker(options)
        _choose_ports(state, options.port)

        system, postgres = _start(options, state, stack)
        state.api_key = _tenant_key(system, state.api_key)
        write_atomically(state_file, msgspec.json.encode(state))
        stack.callback(env_file.unlink, missing_ok=True)
        write_atomically(env_file, _env_lines(system, state, postgres).encode())
        print(_summary(options, system, postgres), flush=True)

        servers = {postgres.process: postgres.spawn} if postgres else {}
        _supervise(servers | {service: service.spawn for service in system.services})


def _lock(directory: Path, stack: ExitStack) -> None:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(stack.enter_context((directory / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SetupError(
            f"another `fairshare dev` is using {directory}; stop it or give another --dir"
        ) from None
    except OSError as error:
        raise SetupError(f"cannot keep data in {directory}: {error.strerror}; give another --dir") from None


def _load_state(path: Path) -> State:
    try:
        return msgspec.json.decode(path.read_bytes(), type=State)
    except FileNotFoundError:
        return State()
    except msgspec.DecodeError as error:
        raise SetupError(f"{path} is damaged ({error}); delete it to get new keys and ports") from None


def _check_docker(options: Options) -> None:
    if options.slots is not None and options.runtime == "docker" and (problem := docker_problem()):
        raise SetupError(f"{problem}; start Docker, or add `--runtime process` to run jobs without isolation")


def _choose_ports(state: State, asked: int | None) -> None:
    if asked is not None:
        state.api_port = asked or free_port()
    if problem := port_problem(state.api_port):
        raise SetupError(f"cannot use port {state.api_port}: {problem}; choose another with --port")
    # Nobody asked for these two, so a taken one is replaced without a word.
    state.dispatcher_port, state.postgres_port = (
        port if port and port != state.api_port and not port_problem(port) else free_port()
        for port in (state.dispatcher_port, state.postgres_port)
    )


def _start(options: Options, state: State, stack: ExitStack) -> tuple[LocalSystem, Postgres | None]:
    changes = read_toml(options.config) if options.config else {}
    slots = {} if options.slots is None else parse_slots(options.slots)
    postgres = Postgres(options.directory / "postgres", state.postgres_port)
    url = os.environ.get("FAIRSHARE_DATABASE_URL")
    # An address from an `env` file, this folder's or another's, is not one that the user chose.
    if not url or postgres.password in url or url == os.environ.get(_PRIVATE_URL):
        forget_other_servers()
        url = stack.enter_context(postgres).url
    migrate(url)

    system = stack.enter_context(LocalSystem(options.directory, url, state.admin_token))
    system.apply(changes, slots)
    system.add_api(state.api_port)
    system.add_dispatcher(state.dispatcher_port)
    system.add_reaper()
    if options.slots is not None:
        system.add_agent(options.slots, options.runtime)
    system.wait_until_ready()
    return system, postgres if postgres.process.running else None


def _tenant_key(system: LocalSystem, key: str) -> str:
    """The same key while it works. The tenant's plan, which the user may have changed, is left alone."""
    if key and system.request("GET", "/v1/jobs?limit=1", key=key).is_success:
        return key
    if system.request("GET", f"/v1/admin/tenants/{TENANT}").status_code == HTTPStatus.NOT_FOUND:
        return system.add_tenant(TENANT)
    return system.add_key(TENANT)


def _env_lines(system: LocalSystem, state: State, postgres: Postgres | None) -> str:
    variables = {
        "FAIRSHARE_URL": system.url,
        "FAIRSHARE_ADMIN_TOKEN": state.admin_token,
        "FAIRSHARE_API_KEY": state.api_key,
        "FAIRSHARE_DATABASE_URL": system.database_url,
        **({_PRIVATE_URL: postgres.url} if postgres else {}),
        **system.agent_variables(),
    }
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())


def _summary(options: Options, system: LocalSystem, postgres: Postgres | None) -> str:
    how = "containers" if options.runtime == "docker" else "plain processes, with no isolation"
    agent = f"{options.slots}, running jobs as {how}" if options.slots else "none; start `fairshare-agent`"
    if any(system.agent_state(each.name) == "draining" for each in system.agents):
        agent += "; it is drained, and takes no job until `fairshare admin workers resume`"
    return f"""\
Fairshare is ready. Ctrl-C stops it.

  API       {system.url}
  Console   {system.url}/console
  Agent     {agent}
  Database  {postgres.directory if postgres else "the one in FAIRSHARE_DATABASE_URL"}
  Logs      {options.directory / "logs"}

To get the address, the admin token and a key of the tenant `{TENANT}` in another shell:

  set -a; . {shlex.quote(str(options.directory / "env"))}; set +a
"""


def _supervise(spawners: dict[Process, Callable[[], None]]) -> None:
    """Start again whatever ends, as an orchestrator would, unless it keeps ending."""
    restarts: dict[Process, list[float]] = defaultdict(list)
    while True:
        time.sleep(1)
        for process, spawn in spawners.items():
            try:
                process.require_running()
            except SetupError as error:
                now = time.monotonic()
                restarts[process] = [*(then for then in restarts[process] if now - then < 60), now]
                if len(restarts[process]) > _MAX_RESTARTS_A_MINUTE:
                    raise
                print(f"Restarting: {error}", file=sys.stderr)
                spawn()
