import contextlib
import ssl
import stat
from datetime import timedelta

import pytest

from fairshare.certs import DISPATCHER_NAME, Authority, Certificates
from fairshare.errors import InvalidError, SetupError


def handshake(ca, server_pair, client_pair):
    """The subject that the server sees after a mutual TLS handshake in memory."""
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()

    def context(protocol, pair):
        side = ssl.SSLContext(protocol)
        side.verify_mode = ssl.CERT_REQUIRED
        side.verify_flags |= ssl.VERIFY_X509_STRICT
        side.load_verify_locations(ca)
        side.load_cert_chain(pair.cert, pair.key)
        return side

    server = context(ssl.PROTOCOL_TLS_SERVER, server_pair).wrap_bio(to_server, to_client, server_side=True)
    client = context(ssl.PROTOCOL_TLS_CLIENT, client_pair).wrap_bio(
        to_client, to_server, False, DISPATCHER_NAME
    )
    for side in (client, server) * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return dict(server.getpeercert()["subject"][0])


def test_reissuing_keeps_the_ca_and_keys_are_private(tmp_path):
    first = Certificates.issue(tmp_path)
    ca, old_key = first.ca.read_bytes(), first.dispatcher.key.read_bytes()
    pool = first.authority.issue_agent("pool-a")
    second = Certificates.issue(tmp_path)

    assert second.ca.read_bytes() == ca
    assert second.dispatcher.key.read_bytes() != old_key
    assert handshake(second.ca, second.dispatcher, pool) == {"commonName": "pool-a"}
    assert [stat.S_IMODE(key.stat().st_mode) for key in tmp_path.glob("*.key")] == [0o600] * 4


def test_each_certificate_is_good_for_one_side_only(certs):
    posing = certs.authority.issue_agent(DISPATCHER_NAME)
    for server, client in [(posing, certs.agent), (certs.dispatcher, certs.dispatcher)]:
        with pytest.raises(ssl.SSLError, match="purpose"):
            handshake(certs.ca, server, client)


def test_an_expired_or_foreign_certificate_is_refused(certs, tmp_path):
    with pytest.raises(ssl.SSLError, match="expired"):
        handshake(certs.ca, certs.dispatcher, certs.authority.issue_agent("old", timedelta(days=-1)))
    with pytest.raises(ssl.SSLError, match="issuer"):
        handshake(certs.ca, certs.dispatcher, Authority(tmp_path).issue_agent())


def test_half_a_ca_is_never_replaced(tmp_path):
    ca = Authority(tmp_path).ca.read_bytes()
    (tmp_path / "ca.key").unlink()
    with pytest.raises(SetupError, match=r"cannot read .*ca\.key"):
        Authority(tmp_path)
    assert (tmp_path / "ca.crt").read_bytes() == ca


@pytest.mark.parametrize("name", ["", "../ca", "a/b", "x" * 65])
def test_an_agent_name_is_never_a_path(certs, name):
    with pytest.raises(InvalidError):
        certs.authority.issue_agent(name)
