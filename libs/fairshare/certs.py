"""A certificate authority for mutual TLS between agents and dispatchers.

Each certificate is good for one side only, so that an agent's key cannot pose as a dispatcher.
"""

import re
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fairshare.errors import InvalidError, SetupError

DISPATCHER_NAME = "fairshare-dispatcher"
"""The name that agents expect in a dispatcher's certificate, at whatever address they reach it."""

DEFAULT_AGENT = "agent"
DEFAULT_VALIDITY = timedelta(days=365)

_CA_VALIDITY = timedelta(days=3_650)
_CLOCK_SKEW = timedelta(hours=1)
_COMMON_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


@dataclass(frozen=True)
class KeyPair:
    """The paths of a PEM certificate and its private key."""

    cert: Path
    key: Path


class Authority:
    """The CA kept in `directory`, made if there is none. It issues certificates into the same folder.

    A negative `validity` gives a certificate that has already expired.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        files = self._files("ca")
        self.ca = files.cert
        if not files.cert.exists() and not files.key.exists():
            self._create(files)
        self._cert, self._key = _load_authority(files)

    def issue_dispatcher(self, validity: timedelta = DEFAULT_VALIDITY) -> KeyPair:
        return self._issue("dispatcher", DISPATCHER_NAME, ExtendedKeyUsageOID.SERVER_AUTH, validity)

    def issue_agent(self, name: str = DEFAULT_AGENT, validity: timedelta = DEFAULT_VALIDITY) -> KeyPair:
        if not _COMMON_NAME.fullmatch(name):
            raise InvalidError(f"agent name {name!r} must be 1 to 64 letters, digits, dots, '-' or '_'")
        stem = name if name == DEFAULT_AGENT else f"agent-{name}"
        return self._issue(stem, name, ExtendedKeyUsageOID.CLIENT_AUTH, validity)

    def _files(self, stem: str) -> KeyPair:
        return KeyPair(self.directory / f"{stem}.crt", self.directory / f"{stem}.key")

    @staticmethod
    def _create(files: KeyPair) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        # A name of its own lets an old and a new CA share one trust file during a rotation.
        subject = _name(f"Fairshare CA {identifier.digest.hex()[:8]}")
        builder = _certificate(subject, key, _CA_VALIDITY, is_ca=True).issuer_name(subject)
        _save(files, builder.sign(key, hashes.SHA256()), key)

    def _issue(self, stem: str, name: str, purpose: x509.ObjectIdentifier, validity: timedelta) -> KeyPair:
        key = ec.generate_private_key(ec.SECP256R1())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = (
            _certificate(_name(name), key, validity, is_ca=False)
            .issuer_name(self._cert.subject)
            .add_extension(issuer, critical=False)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        )
        if purpose == ExtendedKeyUsageOID.SERVER_AUTH:
            builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        files = self._files(stem)
        _save(files, builder.sign(self._key, hashes.SHA256()), key)
        return files


@dataclass(frozen=True)
class Certificates:
    """All that one dispatcher and one pool of agents need."""

    authority: Authority
    dispatcher: KeyPair
    agent: KeyPair

    @classmethod
    def issue(cls, directory: Path) -> "Certificates":
        authority = Authority(directory)
        return cls(authority, authority.issue_dispatcher(), authority.issue_agent())

    @property
    def ca(self) -> Path:
        return self.authority.ca


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, validity: timedelta, *, is_ca: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(now, now + validity) - _CLOCK_SKEW)
        .not_valid_after(now + validity)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _load_authority(files: KeyPair) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    remedy = "restore the CA's two files, or use an empty folder for a new CA"
    try:
        cert = x509.load_pem_x509_certificate(files.cert.read_bytes())
        key = serialization.load_pem_private_key(files.key.read_bytes(), password=None)
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}; {remedy}") from None
    except (ValueError, TypeError):
        raise SetupError(f"{files.cert} or {files.key} is not unencrypted PEM; {remedy}") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != cert.public_key():
        raise SetupError(f"{files.key} is not the elliptic-curve key of {files.cert}; {remedy}")
    return cert, key


def _save(files: KeyPair, cert: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> None:
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically(files.key, secret)
    write_atomically(files.cert, cert.public_bytes(pem), mode=0o644)


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """A reader sees the old content or the new, and nobody else can read it on the way."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
            file.write(content)
        Path(file.name).chmod(mode)
        Path(file.name).replace(path)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None
