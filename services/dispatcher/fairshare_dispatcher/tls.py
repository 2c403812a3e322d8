"""The server's side of mutual TLS."""

import ssl
from pathlib import Path

import grpc
import structlog

from fairshare.errors import SetupError

log = structlog.get_logger()


def server_credentials(ca: Path, cert: Path, key: Path) -> grpc.ServerCredentials:
    """The files are read again at each handshake, so they can be replaced while streams stay open."""
    in_use = _read(ca, cert, key)

    def replacement() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        try:
            found = _read(ca, cert, key)
        except SetupError as error:
            log.warning("keeping the certificate in use", error=str(error))
            return None
        if found == in_use:
            return None
        in_use = found
        return _configuration(*found)

    return grpc.dynamic_ssl_server_credentials(
        _configuration(*in_use),
        replacement,  # type: ignore[arg-type]  # The stubs omit None, which keeps the old configuration.
        require_client_authentication=True,
    )


def _configuration(ca: bytes, cert: bytes, key: bytes) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(key, cert)], root_certificates=ca)


def _read(ca: Path, cert: Path, key: Path) -> tuple[bytes, bytes, bytes]:
    try:
        found = ca.read_bytes(), cert.read_bytes(), key.read_bytes()
        # gRPC would report a bad file only as a port that it cannot bind.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_verify_locations(ca)
        context.load_cert_chain(cert, key, password="")
    except ssl.SSLError as error:
        raise SetupError(
            f"{ca}, {cert} and {key} must be a CA, a certificate and its key, in PEM: {error}"
        ) from None
    except OSError as error:
        raise SetupError(
            f"cannot read {error.filename}: {error.strerror}; `fairshare certs` issues these"
        ) from None
    return found
