"""The `fairshare-agent` command."""

import asyncio
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from fairshare.monitoring.certificate import watch_certificate
from fairshare.monitoring.readiness import ready_when
from fairshare.service import run_service
from fairshare.tasks import race
from fairshare_agent.agent import Agent
from fairshare_agent.docker.engine import DockerEngine
from fairshare_agent.identity import scope_of
from fairshare_agent.process.engine import ProcessEngine
from fairshare_agent.sandbox.home import claim_home
from fairshare_agent.sandbox.interface import Engine
from fairshare_agent.sandbox.supervisor import Supervisor
from fairshare_agent.sandbox.watchdog import Watchdog
from fairshare_agent.settings import AgentSettings

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


async def serve(settings: AgentSettings, signalled: asyncio.Event) -> None:
    scope = scope_of(settings)
    async with AsyncExitStack() as stack:
        home = await stack.enter_async_context(claim_home(scope, settings.agent_name))
        engine: Engine
        if settings.runtime == "docker":
            engine = await stack.enter_async_context(DockerEngine.open(settings, scope))
        else:
            engine = ProcessEngine(home.folder)
        watchdog = await stack.enter_async_context(Watchdog(engine.janitor, home))
        supervisor = Supervisor(settings, engine, watchdog)
        # Hello ends this agent's earlier attempts, so their containers must be gone before it.
        await supervisor.sweep()
        agent = Agent(settings, supervisor, engine.host)
        watch_certificate(settings.agent_cert)
        ready_when(lambda: agent.connected)
        stopping = asyncio.Event()
        await race(agent.run(stopping), supervisor.maintain(), _relay_signals(signalled, stopping, agent))


async def _relay_signals(signalled: asyncio.Event, stopping: asyncio.Event, agent: Agent) -> None:
    while True:
        await signalled.wait()
        signalled.clear()
        if stopping.is_set():
            agent.hurry()
        stopping.set()


@app.command()
def agent(
    slots: Annotated[str, typer.Option(envvar="FAIRSHARE_SLOTS", help="Slots by size, as in sm=2,lg=1.")],
    name: Annotated[
        str | None, typer.Option(envvar="FAIRSHARE_AGENT_NAME", help="By default the host name.")
    ] = None,
    runtime: Annotated[
        str | None,
        typer.Option(
            envvar="FAIRSHARE_RUNTIME",
            metavar="docker|process",
            help="docker (the default), or process, which isolates nothing and is for development.",
        ),
    ] = None,
    drain_seconds: Annotated[
        float | None,
        typer.Option(help="How long jobs may run on after SIGTERM (FAIRSHARE_DRAIN_SECONDS; 15)."),
    ] = None,
) -> None:
    """Run Fairshare jobs on this machine.

    Needs FAIRSHARE_DISPATCHERS, FAIRSHARE_TLS_CA, FAIRSHARE_AGENT_CERT and FAIRSHARE_AGENT_KEY.
    """
    options = {"slots": slots, "agent_name": name, "runtime": runtime, "drain_seconds": drain_seconds}
    run_service("agent", AgentSettings, serve, **{key: v for key, v in options.items() if v is not None})


def main() -> None:
    app()


if __name__ == "__main__":
    main()
