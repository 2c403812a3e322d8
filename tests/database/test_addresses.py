"""What psql takes works, or the message names the cause."""

import socket
from urllib.parse import quote

import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID

from fairshare.certs import DEFAULT_VALIDITY, Authority
from fairshare.dev.postgres import Postgres
from fairshare.dev.process import HOST, free_port, run_blocking
from fairshare.errors import SetupError
from fairshare.store.database import Database
from fairshare.store.migrate import migrate
from tests.support.databases import sql

ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It offers TLS, with a certificate for `localhost` from the authority in `server.ca`."""
    folder = tmp_path_factory.mktemp("tls")
    authority = Authority(folder)
    authority._issue("server", "localhost", ExtendedKeyUsageOID.SERVER_AUTH, DEFAULT_VALIDITY)
    tls = {"ssl": "on", "ssl_cert_file": "../server.crt", "ssl_key_file": "../server.key"}
    with Postgres(folder, settings={"fsync": "off", **tls}) as server:
        server.ca, server.named_url = authority.ca, server.url.replace(HOST, "localhost")
        migrate(server.url)
        yield server


def ask(url, query="SELECT true"):
    """As a service would."""

    async def run():
        async with Database.open(url) as database, database.connection() as connection:
            return await connection.fetchval(query)

    return run_blocking(run())


def refusal(url, password):
    with pytest.raises(SetupError) as caught:
        ask(url)
    assert password not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "query",
    [
        "connect_timeout=10",
        "connect_timeout=0",
        "keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=9000",
        "sslmode=require&channel_binding=prefer&gssencmode=disable&sslsni=1&sslcompression=0",
        "application_name=mine&fallback_application_name=mine&client_encoding=LATIN1",
        "target_session_attrs=read-write&load_balance_hosts=random&replication=false&sslcertmode=allow",
        "sslmode=&",
    ],
)
def test_common_parameters_work_and_leave_the_session_as_services_need_it(server, query):
    session = "SELECT current_setting('application_name') || chr(233)"
    assert ask(f"{server.url}?{query}", session) == "fairshareé"


@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [
        ("channel_binding", "PGCHANNELBINDING", "require"),
        ("channel_binding", "PGCHANNELBINDING", "requier"),
        ("require_auth", "PGREQUIREAUTH", "scram-sha-256"),
        ("gssencmode", "PGGSSENCMODE", "require"),
        ("sslcertmode", "PGSSLCERTMODE", "require"),
        ("sslcrldir", "PGSSLCRLDIR", "/etc/crls"),
        ("requirepeer", "PGREQUIREPEER", "postgres"),
        ("target_session_attrs", "PGTARGETSESSIONATTRS", "standby"),
    ],
)
def test_a_demand_that_cannot_be_met_is_refused_by_name(server, monkeypatch, tmp_path, name, variable, value):
    assert f"{name} is not supported" in refusal(f"{server.url}?{name}={value}", server.password)
    (tmp_path / "services").write_text(f"[strict]\n{name}={value}\n")
    assert f"{name} is not supported" in refusal(f"{server.url}?service=strict", server.password)
    monkeypatch.setenv(variable, value)
    assert f"{name} (from {variable}) is not supported" in refusal(server.url, server.password)


def test_the_systems_authorities_vouch_for_a_name(server, monkeypatch):
    for query in ("sslmode=verify-full&sslrootcert=system", "sslrootcert=system"):
        monkeypatch.setenv("SSL_CERT_FILE", str(server.ca))
        assert ask(f"{server.named_url}?{query}", ENCRYPTED)
        assert "mismatch" in refusal(f"{server.url}?{query}", server.password)


def test_a_certificate_from_another_authority_is_refused(server, certs, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certs.ca))
    for root in ("system", certs.ca):
        url = f"{server.named_url}?sslmode=verify-full&sslrootcert={root}"
        assert "certificate is not trusted" in refusal(url, server.password)


@pytest.mark.parametrize(
    "demand", ["sslmode=require", "ssl=true", "requiressl=1", "PGSSLMODE=require", "PGREQUIRESSL=1"]
)
def test_no_way_to_demand_tls_falls_back_to_plain_text(own_server, monkeypatch, demand):
    if demand.startswith("PG"):
        monkeypatch.setenv(*demand.split("="))
    url = own_server.url if demand.startswith("PG") else f"{own_server.url}?{demand}"
    assert "rejected SSL" in refusal(url, own_server.password)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("sslmode=verify-full&sslrootcert=/nowhere", "the file in sslrootcert cannot be read"),
        ("sslmode=verify-full&sslrootcert=/etc/passwd", "see sslrootcert"),
        ("sslmode=require&sslcert=/nowhere", "the file in sslcert cannot be read"),
        ("sslmode=verify-full&hostaddr=127.0.0.1", "hostaddr"),
        ("sslmode=required", "`sslmode` parameter must be one of"),
        ("connect_timeout=soon", "connect_timeout is not a whole number"),
        ("port=99999", "a port is not a number"),
        ("port=1,2", "2 ports for 1 hosts"),
        ("service=missing", "is not defined in"),
        ("host=/nowhere", "its socket cannot be opened"),
        ("pgbouncer=true", 'unrecognized configuration parameter "pgbouncer"'),
    ],
)
def test_a_mistake_is_named(server, query, cause):
    assert cause in refusal(f"{server.url}?{query}", server.password)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2/hunter2@127.0.0.1/db",
        "postgresql://me:12/hunter2@127.0.0.1/db",
        "postgresql://me:a@hunter2@127.0.0.1/db",
        "postgresql://me:hunter2@[::1/db",
        "postgresql://me@127.0.0.1/db?password=a&hunter2",
        "postgresql+asyncpg://me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password='hunter2",
        "postgresql://me:hunter2%00@127.0.0.1/db",
        "hunter2",
    ],
)
def test_a_malformed_address_is_not_quoted(url):
    assert "not of the form" in refusal(url, "hunter2")


def test_every_place_for_a_password_takes_any_character(server, monkeypatch, tmp_path):
    password, place = "a+b?c#d [e]:é", f"{HOST}:{server.port}/postgres"
    sql(server.url, f"CREATE ROLE odd LOGIN PASSWORD '{password}'")
    (tmp_path / "services").write_text(
        f"[odd]\nhost={HOST}\nport={server.port}\ndbname=postgres\nuser=odd\npassword={password}\n"
    )
    for url in (
        f"postgres://odd:{password}@{place}\n",
        f"postgresql://odd:{quote(password, safe='')}@{place}",
        f"postgresql://other@{place}?user=odd&password={password}",
        f"host=unused hostaddr = {HOST} port={server.port} dbname=postgres user=odd password='{password}'",
        "service=odd",
    ):
        assert sql(url, "SELECT current_user") == ["odd"]
    monkeypatch.setenv("PGPASSWORD", password)
    monkeypatch.setenv("PGPORT", str(server.port))
    assert sql(f"postgresql://odd@{HOST}/postgres", "SELECT current_user") == ["odd"]


def test_the_address_goes_before_its_service_and_that_before_variables(server, monkeypatch, tmp_path):
    monkeypatch.setenv("PGOPTIONS", "-c work_mem=1MB")
    assert ask(server.url, "SHOW work_mem") == "1MB"
    (tmp_path / "services").write_text("[mine]\noptions=-c work_mem=2MB\n")
    monkeypatch.setenv("PGSERVICE", "mine")
    assert ask(server.url, "SHOW work_mem") == "2MB"
    for query in ("options=-c%20work_mem%3D3MB", "options=-c+work_mem%3D3MB", "work_mem=3MB"):
        assert ask(f"{server.url}?{query}", "SHOW work_mem") == "3MB"


def test_a_silent_host_and_a_closed_one_are_passed_over(server):
    with socket.create_server((HOST, 0)) as silent:
        others = f"{HOST}:{silent.getsockname()[1]},{HOST}:{free_port()},"
        url = server.url.replace("@", f"@{others}")
        assert sql(f"{url}?connect_timeout=2", "SELECT inet_server_port()") == [server.port]
