"""A database's address, read as psql reads it.

asyncpg knows only some of libpq's parameters. It sends the others to the server, which refuses them,
and it passes over their PG* variables, even those that demand a protection. So the address, its
service and the variables are merged here, and each parameter is honoured, harmless or refused by name.

No message quotes a value: where a password was not percent-encoded, any value can be a piece of it.
"""

import configparser
import os
import re
import ssl
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlencode

from fairshare.errors import SetupError

CONNECT_TIMEOUT_SECONDS = 5

Parameters = dict[str, str]

_TLS_FILES = ("sslrootcert", "sslcrl", "sslcert", "sslkey")

_FOR_ASYNCPG = (
    *("user", "password", "passfile", "dbname", "options", "krbsrvname", "gsslib", "sslmode", *_TLS_FILES),
    *("sslpassword", "sslnegotiation", "ssl_min_protocol_version", "ssl_max_protocol_version"),
)
_READ_HERE = ("host", "hostaddr", "port", "service", "connect_timeout", "requiressl")

# Services set their own name and encoding, need the one primary, and have the server probe idle connections.
_HARMLESS = (
    *("application_name", "fallback_application_name", "client_encoding", "load_balance_hosts"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("sslcompression", "max_protocol_version"),
)

# What asyncpg cannot do, each with the values that ask nothing of it.
_ONLY = {
    "channel_binding": ("prefer", "disable"),
    "gssencmode": ("prefer", "disable"),
    "gssdelegation": ("0",),
    "min_protocol_version": ("3.0",),
    "replication": ("0", "false", "off", "no"),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "target_session_attrs": ("any", "primary", "read-write", "prefer-standby"),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir", "sslkeylogfile"), ()),
    **dict.fromkeys(("scram_client_key", "scram_server_key", "oauth_issuer", "oauth_client_id"), ()),
}
_VERIFY_INSTEAD = "To be sure of the server, use sslmode=verify-full with sslrootcert=system or a CA's file"
_ADVICE = {
    "channel_binding": _VERIFY_INSTEAD,
    "require_auth": _VERIFY_INSTEAD,
    "gssencmode": _VERIFY_INSTEAD,
    "sslcrldir": "Give one file as sslcrl",
    "target_session_attrs": "Fairshare writes, so it needs the primary",
}

_VARIABLES = {
    **{name: f"PG{name.replace('_', '').upper()}" for name in (*_FOR_ASYNCPG, *_READ_HERE, *_ONLY)},
    "dbname": "PGDATABASE",
    "connect_timeout": "PGCONNECT_TIMEOUT",
}

_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@)?"
    r"(?P<hosts>[^@/?]*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
)
_HOST = re.compile(r"(?:\[([^]]+)\]|([^:\[]*))(?::([0-9]*))?")
_KEYWORD = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|(?!')((?:\\.|[^\\\s])*+))")
_MALFORMED = (
    "it is not of the form postgresql://user:password@host:port/database?name=value, "
    "with any @, / or % in the password percent-encoded"
)


@dataclass(frozen=True)
class Address:
    dsns: list[str] = field(repr=False)
    """For asyncpg, one for each host, so that a silent host does not use up the others' time."""
    timeout_seconds: float
    """For each host."""
    tls_files: Parameters

    @classmethod
    def parse(cls, text: str) -> Self:
        given = _read_url(text.strip()) if re.match(r"\s*[\w+]+://", text) else _read_keywords(text.strip())
        variables = {name: os.environ[key] for name, key in _VARIABLES.items() if key in os.environ}
        service = (variables | given).get("service")
        merged = variables | (_read_service(service) if service else {}) | given
        parameters = {name: value for name, value in merged.items() if value}
        _refuse_what_cannot_be_done(parameters)
        _settle_tls(parameters)
        # A name that libpq does not know is a setting for the server, such as search_path.
        sent = {k: v for k, v in parameters.items() if k not in (*_READ_HERE, *_HARMLESS, *_ONLY)}
        writable = parameters.get("target_session_attrs") == "read-write"
        sent |= {"target_session_attrs": "read-write" if writable else "primary"}
        # `database.end_stuck_sessions` knows services by this name.
        sent |= {"application_name": "fairshare"}
        return cls(
            [f"postgresql://?{urlencode(sent | host)}" for host in _hosts(parameters)],
            _timeout_seconds(parameters),
            {name: parameters[name] for name in _TLS_FILES if name in parameters},
        )

    def unreadable_file(self) -> str | None:
        """The parameter that names one. The TLS library's own error does not say which it was."""
        return next((name for name, path in self.tls_files.items() if not os.access(path, os.R_OK)), None)


def _refusal(cause: str) -> SetupError:
    return SetupError(f"cannot use FAIRSHARE_DATABASE_URL: {cause}")


def _read_url(url: str) -> Parameters:
    """`urlsplit` would end a password at `?` or `#`, which psql allows there."""
    match = _URL.fullmatch(url)
    if not match or "%00" in url or (match["user"] is None and "@" in (match["dbname"] or "")):
        raise _refusal(_MALFORMED)
    hosts = [host for text in match["hosts"].split(",") if (host := _HOST.fullmatch(text))]
    pairs = [pair.partition("=") for pair in (match["query"] or "").split("&") if pair]
    if len(hosts) <= match["hosts"].count(",") or not all(equals for _, equals, _ in pairs):
        raise _refusal(_MALFORMED)
    parts = {name: match[name] for name in ("user", "password", "dbname")}
    parts["host"] = ",".join(host[1] or host[2] for host in hosts)
    parts["port"] = ",".join(host[3] or "" for host in hosts)
    found = {name: unquote(value) for name, value in parts.items() if value and value.strip(",")}
    for name, _, value in pairs:
        match unquote(name), value:
            case ("ssl", "true") | ("requiressl", "1"):
                found["sslmode"] = "require"
            case "database", _:
                found["dbname"] = unquote(value)
            case "options", _:
                # Many programs that build addresses write a space as a plus.
                found["options"] = unquote(value.replace("+", " "))
            case name, _:
                found[name] = unquote(value)
    return found


def _read_keywords(text: str) -> Parameters:
    """The other form, as in `host=db user=fairshare password='a b'`."""
    if not text or _KEYWORD.sub("", text):
        raise _refusal(_MALFORMED)
    return {name: re.sub(r"\\(.)", r"\1", quoted or bare) for name, quoted, bare in _KEYWORD.findall(text)}


def _read_service(name: str) -> Parameters:
    paths = [os.getenv("PGSERVICEFILE") or f"{os.getenv('HOME', '')}/.pg_service.conf"]
    if folder := os.getenv("PGSYSCONFDIR"):
        paths.append(f"{folder}/pg_service.conf")
    for path in paths:
        services = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            services.read(path)
        except (configparser.Error, UnicodeError):
            raise _refusal(f"the service file {path} has a line that is not name=value") from None
        if services.has_section(name):
            return dict(services[name])
    raise _refusal(f"its service, or that of PGSERVICE, is not defined in {' or '.join(paths)}")


def _refuse_what_cannot_be_done(parameters: Parameters) -> None:
    for name, allowed in _ONLY.items():
        if name in parameters and parameters[name] not in allowed:
            source = f" (from {_VARIABLES[name]})" if os.getenv(_VARIABLES[name]) == parameters[name] else ""
            limit = f", other than as {' or '.join(allowed)}" if allowed else ""
            cause = f"{name}{source} is not supported{limit}; remove it"
            raise _refusal(f"{cause}. {_ADVICE[name]}" if name in _ADVICE else cause)


def _settle_tls(parameters: Parameters) -> None:
    if parameters.get("sslrootcert") == "system":
        # Anyone can get a certificate from these authorities, so only the name in it proves anything.
        if parameters.setdefault("sslmode", "verify-full") != "verify-full":
            raise _refusal("sslrootcert=system needs sslmode=verify-full")
        if not (authorities := ssl.get_default_verify_paths().cafile):
            raise _refusal("sslrootcert=system finds no file of trusted authorities; set SSL_CERT_FILE")
        parameters["sslrootcert"] = authorities
    if parameters.get("requiressl") == "1":
        parameters.setdefault("sslmode", "require")
    if parameters.get("sslmode") == "verify-full" and {"host", "hostaddr"} <= parameters.keys():
        raise _refusal("Fairshare cannot verify the name in host while it connects to hostaddr; remove one")


def _hosts(parameters: Parameters) -> list[Parameters]:
    hosts = (parameters.get("hostaddr") or parameters.get("host", "")).split(",")
    ports = [port or "5432" for port in parameters.get("port", "").split(",")]
    if not all(re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65_536 for port in ports):
        raise _refusal("a port is not a number from 1 to 65535")
    if len(ports) not in (1, len(hosts)):
        raise _refusal(f"it has {len(ports)} ports for {len(hosts)} hosts")
    return [
        {"host": f"[{host}]" if ":" in host and not host.startswith("/") else host, "port": port}
        for host, port in zip(hosts, ports * len(hosts), strict=False)
    ]


def _timeout_seconds(parameters: Parameters) -> float:
    try:
        seconds = int(parameters.get("connect_timeout", 0))
    except ValueError:
        raise _refusal("connect_timeout is not a whole number of seconds") from None
    # To psql 0 means for ever, but a service must go on to the next host, or try again.
    return seconds if seconds > 0 else CONNECT_TIMEOUT_SECONDS
