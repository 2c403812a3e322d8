"""The agent's certificates, read afresh for each use so that they can be rotated."""

import hashlib
import ssl

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from fairshare.errors import SetupError
from fairshare_agent.settings import AgentSettings


def channel_credentials(settings: AgentSettings) -> grpc.ChannelCredentials:
    try:
        # gRPC reports unusable files only as a failure to connect.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(settings.tls_ca)
        context.load_cert_chain(settings.agent_cert, settings.agent_key, password="")
        return grpc.ssl_channel_credentials(
            settings.tls_ca.read_bytes(), settings.agent_key.read_bytes(), settings.agent_cert.read_bytes()
        )
    except OSError as error:
        raise SetupError(
            "FAIRSHARE_TLS_CA, FAIRSHARE_AGENT_CERT and FAIRSHARE_AGENT_KEY must name readable PEM files "
            f"of a CA, a certificate and its key, such as `fairshare certs` writes: {error}"
        ) from None


def scope_of(settings: AgentSettings) -> str:
    """Marks what this agent owns on a machine. The CA tells apart two systems with one agent name."""
    channel_credentials(settings)
    authority = x509.load_pem_x509_certificate(settings.tls_ca.read_bytes())
    subject = x509.load_pem_x509_certificate(settings.agent_cert.read_bytes()).subject
    identity = f"{subject.rfc4514_string()}/{settings.agent_name}"
    return hashlib.sha256(authority.fingerprint(hashes.SHA256()) + identity.encode()).hexdigest()[:16]
