import os

import pytest

from fairshare.dev.postgres import Postgres
from tests.support.databases import new_database


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch, tmp_path):
    """These tests use servers of their own, to which this account's PG* variables and files do not apply."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))


@pytest.fixture(scope="session")
def own_server(tmp_path_factory):
    """For tests that make roles or subscriptions, which a server that was lent to the tests must not get."""
    settings = {"fsync": "off", "wal_level": "logical"}
    with Postgres(tmp_path_factory.mktemp("postgres"), settings=settings) as server:
        yield server


@pytest.fixture
def url(own_server):
    """An empty database there."""
    with new_database(own_server.url) as url:
        yield url
