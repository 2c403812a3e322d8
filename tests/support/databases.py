"""One Postgres server for a test run, and a database of its own for each test."""

import contextlib
import os
import secrets
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from fairshare.dev.postgres import Postgres
from fairshare.dev.process import run_blocking
from fairshare.errors import SetupError
from fairshare.store.database import Database, connect_or_explain
from fairshare.store.migrate import migrate

_SERVER_URL = pytest.StashKey[str]()
_GIVEN_URL = os.environ.get("FAIRSHARE_DATABASE_URL")

# Tests that crash a server start their own.
_SETTINGS = {"fsync": "off", "full_page_writes": "off", "max_connections": "400"}


def _server_url(config):
    if _SERVER_URL not in config.stash:
        shared = getattr(config, "workerinput", {}).get("postgres_url")
        config.stash[_SERVER_URL] = shared or _GIVEN_URL or _start_server(config)
    return config.stash[_SERVER_URL]


def _start_server(config):
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="fairshare-test-"))
    return stack.enter_context(Postgres(Path(directory), settings=_SETTINGS)).url


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["postgres_url"] = _server_url(node.config)


def sql(url, *statements):
    """The first value of each statement, on a connection of their own."""

    async def run():
        connection = await connect_or_explain(url)
        try:
            return [await connection.fetchval(statement) for statement in statements]
        finally:
            await connection.close()

    return run_blocking(run())


@contextlib.contextmanager
def new_database(server_url, template_url=None):
    """The address of a new database, empty or a copy of the template, which is dropped afterwards."""
    name = f"fairshare_test_{secrets.token_hex(8)}"
    template = urlsplit(template_url).path[1:] if template_url else "template0 ENCODING 'UTF8'"
    sql(server_url, f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        server = urlsplit(server_url)
        yield f"{server.scheme}://{server.netloc}/{name}?{server.query}".removesuffix("?")
    finally:
        sql(server_url, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres_url(pytestconfig):
    """The server, for creating databases. No test writes to the database that this address names."""
    url = _server_url(pytestconfig)
    try:
        sql(url, "SELECT 1")
    except SetupError as error:
        pytest.exit(f"{error}, or unset it to let the tests start their own", returncode=1)
    return url


@pytest.fixture(scope="session")
def template_url(postgres_url):
    """For `new_database`. Postgres cannot copy it while anyone is connected to it."""
    with new_database(postgres_url) as url:
        # In a thread, because `migrate` would replace this one's event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(migrate, url).result()
        yield url


@pytest.fixture
def empty_database_url(postgres_url):
    with new_database(postgres_url) as url:
        yield url


@pytest.fixture
def database_url(postgres_url, template_url):
    with new_database(postgres_url, template_url) as url:
        yield url


@pytest.fixture
async def database(database_url):
    async with Database.open(database_url) as database:
        yield database
