"""The gRPC edge: mutual TLS, and each stream's reading and writing."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import grpc
import structlog

from fairshare.errors import SetupError, UnavailableError
from fairshare.protocol import GRPC_OPTIONS, METHOD, SERVICE
from fairshare.protocol import worker_pb2 as pb
from fairshare.store.database import Connection, Database
from fairshare.store.logs import LogPiece, append_logs
from fairshare_dispatcher.dispatcher import Dispatcher
from fairshare_dispatcher.inputs import hello_fault, is_attempt
from fairshare_dispatcher.session import Session
from fairshare_dispatcher.tls import server_credentials

log = structlog.get_logger()

Context: TypeAlias = "grpc.aio.ServicerContext[pb.AgentFrame, pb.DispatcherFrame]"

_HELLO_TIMEOUT_SECONDS = 10
_NO_POOL_SECONDS = 10


@asynccontextmanager
async def serving(
    dispatcher: Dispatcher, database: Database, address: str, ca: Path, cert: Path, key: Path
) -> AsyncIterator[None]:
    # With port reuse, a second dispatcher on a taken port would start and silently share it.
    server = grpc.aio.server(options=[*GRPC_OPTIONS, ("grpc.so_reuseport", 0)])
    work: Callable[..., Any] = Streams(dispatcher, database).work
    handler = grpc.stream_stream_rpc_method_handler(
        work, pb.AgentFrame.FromString, pb.DispatcherFrame.SerializeToString
    )
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, {METHOD: handler})])
    try:
        server.add_secure_port(address, server_credentials(ca, cert, key))
    except RuntimeError:
        raise SetupError(
            f"cannot listen on {address}; free the port or choose another in FAIRSHARE_DISPATCHER_LISTEN"
        ) from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace=0.5)


class Streams:
    def __init__(self, dispatcher: Dispatcher, database: Database) -> None:
        self._dispatcher = dispatcher
        self._database = database
        self._pool_again_at = 0.0

    async def work(self, _requests: object, context: Context) -> None:
        session = await _greet(context)
        # Left to a first write that is cancelled, gRPC sends this twice and so fails to send the status.
        await context.send_initial_metadata(())
        self._dispatcher.opened(session)
        pumps = [
            asyncio.create_task(self._read(context, session)),
            asyncio.create_task(_write(context, session)),
        ]
        for pump in pumps:
            pump.add_done_callback(lambda done: _pump_ended(session, done))
        try:
            code, reason = await asyncio.shield(session.closed)
        finally:
            session.close(grpc.StatusCode.CANCELLED, "the stream broke")
            self._dispatcher.closed(session)
            for pump in pumps:
                pump.cancel()
            log.info("agent disconnected", agent=session.name, reason=session.closed.result()[1])
        context.set_code(code)
        context.set_details(reason)

    async def _read(self, context: Context, session: Session) -> None:
        await asyncio.shield(session.joined)
        while isinstance(frame := await context.read(), pb.AgentFrame):
            if had_logs := bool(frame.logs):
                # Before the frame's reports, whose confirmation tells the agent that these are stored.
                await self._store_logs(session, frame)
            await session.room.acquire()
            # An agent sends no more output until a heartbeat confirms this much.
            self._dispatcher.received(session, frame, urgent=had_logs and bool(frame.heartbeats))

    async def _store_logs(self, session: Session, frame: pb.AgentFrame) -> None:
        pieces = [
            LogPiece(piece.slot, piece.job, piece.attempt, piece.offset, piece.data)
            for piece in frame.logs
            if piece.slot < len(session.slot_ids)
            and is_attempt(piece.job, piece.attempt)
            and piece.offset < 2**62
        ]
        del frame.logs[:]

        async def store(connection: Connection) -> None:
            await append_logs(connection, session.stream[0], pieces, self._dispatcher.welcome.max_log_bytes)

        if time.monotonic() >= self._pool_again_at:
            connected = False
            try:
                async with self._database.connection() as connection:
                    connected = True
                    return await store(connection)
            except UnavailableError as error:
                if connected:
                    raise
                log.warning("no spare connection; storing output between rounds", error=str(error))
                self._pool_again_at = time.monotonic() + _NO_POOL_SECONDS
        return await self._dispatcher.between_rounds(store)


async def _greet(context: Context) -> Session:
    try:
        frame = await asyncio.wait_for(context.read(), _HELLO_TIMEOUT_SECONDS)
    except TimeoutError:
        frame = None
    if not isinstance(frame, pb.AgentFrame):
        await context.abort(grpc.StatusCode.UNAVAILABLE, "no Hello arrived in time")
    if not frame.HasField("hello"):
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the first frame must be a Hello")
    common_name = next(iter(context.auth_context().get("x509_common_name", ())), b"").decode(errors="replace")
    if fault := hello_fault(common_name, frame.hello):
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, fault)
    return Session(f"{common_name}/{frame.hello.agent}", frame.hello)


async def _write(context: Context, session: Session) -> NoReturn:
    while True:
        await context.write(await session.out.take())


def _pump_ended(session: Session, pump: asyncio.Task[Any]) -> None:
    error = None if pump.cancelled() else pump.exception()
    if error and not isinstance(error, UnavailableError | grpc.aio.BaseError) and not session.closed.done():
        log.error("a stream failed", agent=session.name, exc_info=error)
    session.close(grpc.StatusCode.UNAVAILABLE, str(error) if error else "the agent closed the stream")
