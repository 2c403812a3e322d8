"""The `fairshare-api` command."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterator

import structlog
import uvicorn

from fairshare.listening import bind
from fairshare.monitoring.readiness import ready_when
from fairshare.service import run_service
from fairshare_api.app import create_app
from fairshare_api.heads import BoundedHeads
from fairshare_api.settings import ApiSettings
from fairshare_api.state import ApiState, open_state

log = structlog.get_logger()

_SHUTDOWN_GRACE_SECONDS = 15
# Above load balancers' usual 60, so that they close an idle connection first and never reuse a dead one.
_KEEP_ALIVE_SECONDS = 75


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """`run_service` has the signals."""
        yield


def _is_a_fault(record: logging.LogRecord) -> bool:
    """A followed log that is cut short is left unfinished on purpose."""
    return record.msg != "ASGI callable returned without completing response."


async def serve_http(state: ApiState, listener: socket.socket) -> None:
    """Serve until `state.stopping` is set and the requests under way have ended."""
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    server = _Server(
        uvicorn.Config(
            create_app(state),
            http=BoundedHeads,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
        )
    )

    async def stop_when_asked() -> None:
        await state.stopping.wait()
        state.events.close()
        await asyncio.sleep(state.settings.api_shutdown_delay_seconds)
        server.should_exit = True

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(stop_when_asked())
        await server.serve([listener])


async def serve(settings: ApiSettings, stopping: asyncio.Event) -> None:
    with bind(settings.api_listen, "FAIRSHARE_API_LISTEN") as listener:
        async with open_state(settings, stopping) as state:
            ready_when(state.is_ready)
            log.info("listening", address=settings.api_listen)
            await serve_http(state, listener)


def main() -> None:
    run_service("api", ApiSettings, serve)


if __name__ == "__main__":
    main()
