"""What every service does around its own work: read settings, log, and stop on a signal."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, Literal, TypeVar

import structlog
import uvloop
from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict
from structlog.typing import Processor

from fairshare.errors import FairshareError, SetupError
from fairshare.monitoring import tracing

_COLLECT_SECONDS = 60


class ServiceSettings(BaseSettings):
    """Addresses and secrets, from `FAIRSHARE_*` variables."""

    model_config = SettingsConfigDict(env_prefix="FAIRSHARE_", env_ignore_empty=True)

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    metrics_listen: str | None = None


Settings = TypeVar("Settings", bound=ServiceSettings)


def run_service(
    name: str,
    settings_class: type[Settings],
    serve: Callable[[Settings, asyncio.Event], Coroutine[Any, Any, None]],
    **overrides: Any,
) -> None:
    """Run `serve(settings, stopping)`. SIGTERM and SIGINT set `stopping`; an expected error is one line."""

    async def serve_until_signalled(settings: Settings) -> None:
        stopping = asyncio.Event()
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, stopping.set)
        asyncio.get_running_loop().call_later(_COLLECT_SECONDS, _collect)
        async with contextlib.AsyncExitStack() as stack:
            if settings.metrics_listen:
                from fairshare.monitoring.endpoint import serving  # Its HTTP server is slow to import.

                await stack.enter_async_context(serving(name, settings.metrics_listen))
            await serve(settings, stopping)

    try:
        settings = _read_settings(settings_class, overrides)
        _configure_logging(name, settings.log_level)
        with tracing.exporting(name):
            _tune_process()
            uvloop.run(serve_until_signalled(settings))
    except FairshareError as error:
        sys.exit(f"fairshare-{name}: {error}")


def _read_settings(settings_class: type[Settings], overrides: dict[str, Any]) -> Settings:
    try:
        return settings_class(**overrides)
    except ValidationError as error:
        faults = (f"FAIRSHARE_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise SetupError("; ".join(faults)) from None


def _tune_process() -> None:
    # Each waiting client, webhook call, agent and container holds a socket or more.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS reports an unlimited maximum, and then refuses it.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A round or a batch holds thousands of short-lived objects at once, and none of them in a cycle.
    gc.freeze()
    gc.set_threshold(20_000)


def _collect() -> None:
    """The few cycles hold buffers and sockets, and would take hours to reach the threshold."""
    gc.collect()
    asyncio.get_running_loop().call_later(_COLLECT_SECONDS, _collect)


def _configure_logging(service: str, level: str) -> None:
    processors: list[Processor] = [
        lambda _logger, _level, line: {**line, "service": service},
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    as_json, threshold = structlog.processors.JSONRenderer(), logging.getLevelNamesMapping()[level.upper()]
    structlog.configure(
        processors=[*processors, as_json],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries' warnings take the same form. Below that level they could quote requests.
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(as_json, foreign_pre_chain=processors))
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING))
