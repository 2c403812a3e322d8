"""The guard's predicate and its check of URLs. Nothing here opens a connection."""

from ipaddress import ip_network

import pytest

from fairshare.errors import InvalidError
from fairshare_api.events.addresses import AddressGuard, parse_url

NOT_PUBLIC = """
    127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 169.254.169.254
    168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fc00::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::1 2001::1
    ::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
    64:ff9b:1::1 2002:7f00:1::
""".split()  # noqa: SIM905


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_an_address_that_is_not_public_is_refused(address):
    assert not AddressGuard().allows(address)
    with pytest.raises(InvalidError, match="public address"):
        AddressGuard().check_url(parse_url(f"http://[{address}]" if ":" in address else f"http://{address}"))


@pytest.mark.parametrize("address", ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"])
def test_a_public_address_is_allowed(address):
    assert AddressGuard().allows(address)


@pytest.mark.parametrize(
    "host",
    [
        "127.1",
        "2130706433",
        "0x7f000001",
        "0177.0.0.1",
        "0",
        "127.0.0.1.",
        "LocalHost.",
        "a.localhost",
        "\uff11\uff12\uff17.0.0.1",
        "[fe80::1%25eth0]",
    ],
)
def test_other_spellings_are_refused(host):
    assert not AddressGuard().allows(host)
    with pytest.raises(InvalidError):
        AddressGuard().check_url(parse_url(f"https://{host}:8443/hook"))


def test_an_allowed_network_opens_only_itself():
    guard = AddressGuard([ip_network("10.1.0.0/16")])
    assert guard.allows("10.1.2.3") and guard.allows("::ffff:10.1.2.3")
    assert not guard.allows("10.2.0.1") and not guard.allows("::1")


@pytest.mark.parametrize(
    "url",
    [
        "",
        "example.com",
        "ftp://example.com",
        "http://",
        "http://a:99999",
        "http://a:0",
        "http://[",
        "http://a..b",
        "http://a/\0",
        "http://a/\r\nX: y",
        "http://a b",
        "http://u:p@example.com",
        "http://[]@",
    ],
)
def test_a_url_that_cannot_be_called_is_refused(url):
    with pytest.raises(InvalidError, match="url: must"):
        parse_url(url)
