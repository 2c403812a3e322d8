"""A listening socket from a `host:port` setting."""

import os
import socket

from fairshare.errors import SetupError


def bind(address: str, variable: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise SetupError(f"{variable} is {address!r}; write it as host:port")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise SetupError(f"cannot listen on {address}: {cause}. Change {variable}") from None
