"""Keeps one stream open to some dispatcher, and moves on when it fails or falls silent."""

import asyncio
import random
import socket
from contextlib import suppress
from typing import Any, TypeAlias

import grpc
import structlog

from fairshare.backoff import backoff_seconds
from fairshare.errors import SetupError, UnavailableError
from fairshare.protocol import GRPC_OPTIONS, METHOD, SERVICE
from fairshare.protocol import worker_pb2 as wire
from fairshare.tasks import race
from fairshare_agent.clock import now
from fairshare_agent.identity import channel_credentials
from fairshare_agent.session import TICK_SECONDS, Session
from fairshare_agent.settings import AgentSettings

log = structlog.get_logger()

Call: TypeAlias = "grpc.aio.StreamStreamCall[wire.AgentFrame, wire.DispatcherFrame]"

_FIRST_DELAY_SECONDS = 0.05
_MAX_DELAY_SECONDS = 1.0
_MAX_PATIENCE_SECONDS = 10.0
_RESOLVE_SECONDS = 2.0


class Connection:
    def __init__(self, settings: AgentSettings, session: Session) -> None:
        self._settings = settings
        self._session = session
        self._resolved: dict[tuple[str, int], list[str]] = {}
        self._failures = 0
        self._causes: dict[str, str] = {}

    async def serve(self) -> None:
        last = ""
        while True:
            for address in await self._addresses(last):
                await self._try(address)
                last = address
                await self._back_off()
            if not self._resolved:
                await self._back_off()

    async def _try(self, address: str) -> None:
        try:
            await self._stream(address)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.INVALID_ARGUMENT:
                raise SetupError(f"the dispatcher refuses this agent: {error.details()}") from None
            self._warn(address, f"{error.code().name}: {error.details()}")
        except (SetupError, UnavailableError) as error:
            self._warn(address, str(error))
        finally:
            self._session.connected = False

    async def _stream(self, address: str) -> None:
        options = [
            *GRPC_OPTIONS,
            ("grpc.ssl_target_name_override", self._settings.dispatcher_name),
            ("grpc.enable_http_proxy", 0),
            # A shared subchannel would bring the last failure's backoff with it.
            ("grpc.use_local_subchannel_pool", 1),
        ]
        async with grpc.aio.secure_channel(address, channel_credentials(self._settings), options) as channel:
            work: grpc.aio.StreamStreamMultiCallable[Any, wire.DispatcherFrame] = channel.stream_stream(
                f"/{SERVICE}/{METHOD}", wire.AgentFrame.SerializeToString, wire.DispatcherFrame.FromString
            )
            call, welcomed = work(), asyncio.Event()
            await race(self._read(call, address, welcomed), self._write(call, welcomed), self._watch())

    async def _read(self, call: Call, address: str, welcomed: asyncio.Event) -> None:
        while isinstance(frame := await call.read(), wire.DispatcherFrame):
            self._session.receive(frame)
            if not welcomed.is_set() and self._session.connected:
                welcomed.set()
                self._failures = 0
                self._causes.clear()
                log.info("connected", dispatcher=address)
        raise UnavailableError("the dispatcher closed the stream")

    async def _write(self, call: Call, welcomed: asyncio.Event) -> None:
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            await call.write(self._session.hello())
            await welcomed.wait()
            frames = self._session.reporter.frames
            while True:
                await call.write(await frames.take())
        # The reader learns the true status of a stream that has ended.
        await asyncio.Event().wait()

    async def _watch(self) -> None:
        session = self._session
        session.waiting_since = now()
        at_stake = bool(session.attempts())
        while True:
            patience = self._patience_seconds() if session.connected or at_stake else _MAX_PATIENCE_SECONDS
            if now() >= session.waiting_since + patience:
                raise UnavailableError(f"no answer for {patience:.1f} s")
            await asyncio.sleep(TICK_SECONDS)

    def _patience_seconds(self) -> float:
        """Short enough to give up on two silent dispatchers and still renew the leases at a third."""
        limits = self._session.limits
        spare_seconds = (limits.self_kill_after_ms - limits.heartbeat_interval_ms) / 1000
        return min(spare_seconds / 3, _MAX_PATIENCE_SECONDS) or _MAX_PATIENCE_SECONDS

    async def _back_off(self) -> None:
        self._failures += 1
        cap = min(_MAX_DELAY_SECONDS, self._patience_seconds() / 4)
        await asyncio.sleep(
            backoff_seconds(self._failures, _FIRST_DELAY_SECONDS, cap) * random.uniform(0.5, 1)
        )

    async def _addresses(self, last: str) -> list[str]:
        """Every dispatcher's address in a random order, with the one that has just failed at the end."""
        await asyncio.gather(*(self._resolve(host, port) for host, port in self._settings.dispatchers))
        addresses = {address for found in self._resolved.values() for address in found}
        return sorted(addresses, key=lambda address: (address == last, random.random()))

    async def _resolve(self, host: str, port: int) -> None:
        """While DNS fails, the last answer stands."""
        try:
            async with asyncio.timeout(_RESOLVE_SECONDS if self._resolved else None):
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            self._warn(f"{host}:{port}", f"cannot resolve the name: {error!r}")
            return
        self._resolved[host, port] = [
            f"[{place[0]}]:{port}" if family == socket.AF_INET6 else f"{place[0]}:{port}"
            for family, _, _, _, place in found
        ]

    def _warn(self, address: str, cause: str) -> None:
        if self._causes.get(address) != cause:
            self._causes[address] = cause
            log.warning("not connected; retrying", dispatcher=address, cause=cause)
