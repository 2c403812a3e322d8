"""Keeps tenants' webhooks from reaching the operator's own networks.

What decides is the address that a socket is about to connect to, so no name, however often its
answer changes, and no spelling of an address gets round it. The check of a URL is a courtesy.
"""

import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from aiohttp import AddrInfoType
from yarl import URL

from fairshare.errors import InvalidError

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

REFUSAL = "a tenant's webhook must have a public address, not a private or loopback one"

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Not public, though some versions of `ipaddress` say so. The first is Azure's platform endpoint.
_SPECIAL = [
    ip_network(network)
    for network in ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20")
]


class RefusedAddressError(OSError):
    """An `OSError`, so that the name's other addresses are still tried."""


class AddressGuard:
    def __init__(self, allowed_networks: Sequence[Network] = ()) -> None:
        self._allowed_networks = allowed_networks

    def allows(self, host: str) -> bool:
        """Anything but an address in its usual spelling is refused."""
        try:
            address = _unwrapped(ip_address(host))
        except ValueError:
            return False
        return _is_public(address) or any(address in network for network in self._allowed_networks)

    def open_socket(self, target: AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = target
        if not self.allows(str(address[0])):
            raise RefusedAddressError(REFUSAL)
        return socket.socket(family, kind, protocol)

    def check_url(self, url: URL) -> None:
        """Refuse what is evident without a look-up, which would tell a tenant about internal names."""
        address = _literal(url.raw_host or "")
        if address is not None and not self.allows(address):
            raise InvalidError(f"url: {REFUSAL}")


def parse_url(text: str) -> URL:
    try:
        url = URL(text.strip())
        if url.scheme not in ("http", "https") or not url.raw_host or not url.port:
            raise ValueError
        url.raw_host.encode("idna")
    except (ValueError, IndexError):  # yarl raises the second for some misplaced brackets.
        raise InvalidError("url: must be like https://example.com/path") from None
    if any(character.isspace() or not character.isprintable() for character in text.strip()):
        raise InvalidError("url: must have no spaces or control characters")
    if url.user is not None or url.password is not None:
        raise InvalidError("url: must have no user or password; check the calls' signature instead")
    return url


def _literal(host: str) -> str | None:
    host = host.rstrip(".")
    if host.rpartition(".")[2] == "localhost":
        return "127.0.0.1"
    if ":" in host:
        return host
    # This reads the old spellings too: 127.1, 0x7f.0.0.1, 0177.0.0.1 and 2130706433.
    with suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(host))
    return None


def _unwrapped(address: Address) -> Address:
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address


def _is_public(address: Address) -> bool:
    return (
        address.is_global
        and not address.is_multicast
        and (address.version == 4 or address in _GLOBAL_UNICAST)
        and not any(address in network for network in _SPECIAL)
    )
