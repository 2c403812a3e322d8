"""Connections to Postgres, with the timeouts that keep one stuck process from stopping the rest."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn, Self, TypeAlias, cast
from uuid import uuid4

import asyncpg

from fairshare.errors import SetupError, UnavailableError
from fairshare.store.address import CONNECT_TIMEOUT_SECONDS, Address

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

SCHEMA_REVISION = "0003"

# Above the server's own limit, so that it fires only when the server has gone silent.
REPLY_TIMEOUT_SECONDS = 12

_STUCK_SECONDS = 3

# Anything less than `on` acknowledges a commit that a crash or a failover can undo. It is set even where
# it is the default, so that a reload of the server's settings cannot lower it.
DURABLE_COMMITS = """
    SELECT set_config('synchronous_commit', CASE level WHEN 'remote_apply' THEN level ELSE 'on' END, false)
    FROM current_setting('synchronous_commit') level
"""

_SESSION_SETTINGS = f"""
    {DURABLE_COMMITS};
    SET statement_timeout = '10s';
    SET lock_timeout = '5s';
    -- A frozen process loses its locks, whether it stopped between statements or while reading one's rows.
    SET idle_in_transaction_session_timeout = '{_STUCK_SECONDS}s';
    SET tcp_user_timeout = '{_STUCK_SECONDS}s';
    -- Otherwise a client that vanished while idle would keep its connection for two hours.
    SET tcp_keepalives_idle = 30;
    SET tcp_keepalives_interval = 5;
    SET default_transaction_isolation = 'read committed';
    SET timezone = 'UTC';
    SET jit = off
"""

_OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.LockNotAvailableError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TargetServerAttributeNotMatched,
)


def to_ms(timestamp: str) -> str:
    """SQL for a timestamp as whole milliseconds since the epoch, which is how the core counts time."""
    return f"(date_part('epoch', {timestamp}) * 1000)::bigint"


def from_ms(milliseconds: str) -> str:
    return f"to_timestamp({milliseconds}::float8 / 1000)"


class Database:
    """A pool. Inside `connection()`, every kind of outage is raised as `UnavailableError`.

    A `uuid` is a `str` in Python, and `json` and `jsonb` are undecoded text.
    """

    def __init__(self, address: Address, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self._address = address
        self._acquire_seconds = max(CONNECT_TIMEOUT_SECONDS, address.timeout_seconds * len(address.dsns))
        self._pool = pool

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, *, max_connections: int = 10) -> AsyncIterator[Self]:
        """Raises `SetupError` unless the database can be reached and has this version's schema."""
        address = Address.parse(url)
        async with _session(_connect_first, address) as connection:
            await _check_session_is_ours(connection, address)
            await _check_schema(connection)
        pool = await asyncpg.create_pool(
            min_size=0,
            max_size=max_connections,
            connect=lambda *_, **__: _connect(address, REPLY_TIMEOUT_SECONDS),
            reset=_keep_session,
        )
        try:
            yield cls(address, pool)
        finally:
            pool.terminate()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        with _outages_as_unavailable():
            # The pool's own timeout can swallow a cancellation.
            async with asyncio.timeout(self._acquire_seconds):
                proxy = await self._pool.acquire()
            connection = cast(Connection, proxy)
            try:
                with _closed_on_outage(connection):
                    yield connection
            finally:
                await self._pool.release(proxy, timeout=CONNECT_TIMEOUT_SECONDS)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection, transaction(connection):
            yield connection

    def session(self) -> AbstractAsyncContextManager[Connection]:
        """A connection outside the pool, for a loop that keeps one until it breaks."""
        return _session(_connect, self._address)


@asynccontextmanager
async def transaction(connection: Connection, begin: str = "BEGIN") -> AsyncIterator[None]:
    """Unlike asyncpg's own, this does not wait for a silent server to acknowledge a rollback."""
    try:
        await connection.execute(begin)
        yield
    except (*_OUTAGES, asyncio.CancelledError):
        if not _is_closed(connection):
            connection.terminate()
        raise
    except BaseException:
        if not _is_closed(connection):
            await connection.execute("ROLLBACK")
        raise
    await connection.execute("COMMIT")


async def end_stuck_sessions(connection: Connection, timeout_seconds: float) -> None:
    """Take the locks from services that fell silent between preparing a statement and running it.

    Postgres counts such a session as active, yet no statement is under way, so none of its timeouts applies.
    """
    await connection.execute(
        f"""
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE (datname, usename, application_name) = (current_database(), session_user, 'fairshare')
            AND wait_event_type = 'Client' AND backend_xid IS NOT NULL AND state = 'active'
            AND state_change < now() - interval '{_STUCK_SECONDS} seconds'
        """,
        timeout=timeout_seconds,
    )


async def watch_server(url: str) -> NoReturn:
    """Raises `UnavailableError` once it stops answering, for work that has no time limit of its own."""
    async with _session(_connect_first, Address.parse(url)) as connection:
        while True:
            await connection.execute("SELECT 1")
            await asyncio.sleep(1)


async def connect_or_explain(url: str, command_timeout: float | None = None) -> Connection:
    """A connection with the server's own settings, or a `SetupError`."""
    return await _connect_first(Address.parse(url), command_timeout)


async def _connect_first(address: Address, command_timeout: float | None) -> Connection:
    """For a first connection, a failure more likely means a wrong address than an outage."""
    try:
        return await _connect_plainly(address, command_timeout)
    except (socket.gaierror, UnicodeError):
        cause = "its host name does not resolve"
    except ssl.SSLCertVerificationError as error:
        cause = f"its certificate is not trusted ({error.verify_message}); see sslrootcert and sslmode"
    except (FileNotFoundError, PermissionError, ssl.SSLError) as error:
        if name := address.unreadable_file():
            cause = f"the file in {name} cannot be read"
        elif isinstance(error, ssl.SSLError):
            cause = f"TLS failed ({_cause(error)}); see {', '.join(address.tls_files) or 'sslmode'}"
        else:
            cause = f"its socket cannot be opened ({error.strerror})"
    except asyncpg.TargetServerAttributeNotMatched:
        cause = "no host is a primary that accepts writes"
    except (*_OUTAGES, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        cause = _cause(error)
    raise SetupError(
        f"cannot connect to Postgres: {cause}. Check FAIRSHARE_DATABASE_URL and that it is running"
    )


async def _connect_plainly(address: Address, command_timeout: float | None) -> Connection:
    """To the first host that is the primary, which follows a failover."""
    connect = partial(asyncpg.connect, timeout=address.timeout_seconds, command_timeout=command_timeout)
    failures: list[Exception] = []
    for dsn in address.dsns:
        try:
            return cast(Connection, await connect(dsn))
        except asyncpg.TargetServerAttributeNotMatched as error:
            failures.append(error)
        # Such a host may be the primary, so its failure says more than a standby's.
        except (OSError, asyncpg.CannotConnectNowError) as error:
            failures.insert(0, error)
    raise failures[0]


async def _connect(address: Address, command_timeout: float) -> Connection:
    try:
        connection = await _connect_plainly(address, command_timeout)
    except asyncpg.PostgresError as error:
        # The address worked at the start, so a refusal, as of a database closed for maintenance, may pass.
        raise ConnectionRefusedError(str(error)) from error
    try:
        with _closed_on_outage(connection):
            await connection.execute(_SESSION_SETTINGS)
            await connection.set_type_codec("uuid", schema="pg_catalog", encoder=str, decoder=str)
    except BaseException:
        connection.terminate()
        raise
    return connection


async def _keep_session(_: Connection) -> None:
    """Replaces asyncpg's reset on release, which costs a round trip and undoes the session's settings."""


@asynccontextmanager
async def _session(
    connect: Callable[[Address, float], Awaitable[Connection]], address: Address
) -> AsyncIterator[Connection]:
    with _outages_as_unavailable():
        connection = await connect(address, REPLY_TIMEOUT_SECONDS)
        try:
            with _closed_on_outage(connection):
                yield connection
        finally:
            connection.terminate()


async def _check_session_is_ours(listener: Connection, address: Address) -> None:
    """Behind a pooler in transaction mode a notification does not reach the client that listens for it."""
    channel, heard = f"fairshare_probe_{uuid4().hex}", asyncio.Event()
    # A simple query: such a pooler would trip over a prepared statement before we could explain.
    await listener.execute("SELECT 1")
    with suppress(asyncpg.DuplicatePreparedStatementError, asyncpg.InvalidSQLStatementNameError):
        await listener.add_listener(channel, lambda *_: heard.set())
        async with _session(_connect_first, address) as sender:
            await sender.execute(f"NOTIFY {channel}")
        with suppress(TimeoutError):
            await asyncio.wait_for(heard.wait(), CONNECT_TIMEOUT_SECONDS)
            return
        # A broken connection hears nothing either, and is no pooler's fault.
        await listener.execute("SELECT 1")
    raise SetupError(
        "LISTEN does not work through FAIRSHARE_DATABASE_URL, as with PgBouncer in transaction mode. "
        "Connect to Postgres directly, or through a pooler in session mode"
    )


async def _check_schema(connection: Connection) -> None:
    try:
        revision = await connection.fetchval("SELECT version_num FROM fairshare_version")
    except asyncpg.UndefinedTableError:
        revision = None
    except asyncpg.InsufficientPrivilegeError:
        raise SetupError(
            "the role in FAIRSHARE_DATABASE_URL may not read Fairshare's tables; "
            "use the one that ran `fairshare migrate`"
        ) from None
    # A newer schema is accepted, so that old replicas can restart during a rolling upgrade.
    if revision is None or revision < SCHEMA_REVISION:
        raise SetupError(
            f"the database schema is behind (revision {revision or 'none'}, needed {SCHEMA_REVISION}); "
            "run `fairshare migrate`"
        )


def _is_closed(connection: Connection) -> bool:
    try:
        return connection.is_closed()
    except asyncpg.InterfaceError:  # The pool has already taken back a connection that broke.
        return True


@contextmanager
def _closed_on_outage(connection: Connection) -> Iterator[None]:
    try:
        yield
    # The pool would wait for a silent server to confirm a cancellation, and raise a timeout in its place.
    except (*_OUTAGES, asyncio.CancelledError):
        if not _is_closed(connection):
            connection.terminate()
        raise
    except (asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        # asyncpg reports the use of a connection that the server closed as it does a caller's mistake.
        if isinstance(error, asyncpg.InternalClientError) or _is_closed(connection):
            raise ConnectionResetError("the connection was closed") from error
        raise


@contextmanager
def _outages_as_unavailable() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        raise UnavailableError(f"Postgres is unavailable: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """Without the lines of detail that Postgres can add."""
    return str(error).partition("\n")[0] or "no answer"
