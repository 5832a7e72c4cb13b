"""A lab's own certificate authority, and certificates for its agents and clients."""

import ipaddress
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from crossrig_devices.errors import InputError

DAYS = 825
AUTHORITY_DAYS = 7305

# A board with no battery wakes up in 1970, and must still accept its clients.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
_NAME = re.compile(r"[A-Za-z0-9_]([A-Za-z0-9_.-]{0,251}[A-Za-z0-9_])?")
_TUNNEL_ENDS = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path

    @classmethod
    def named(cls, folder: Path, name: str) -> "KeyPair":
        return cls(folder / f"{name}.pem", folder / f"{name}.key")

    def exists(self) -> bool:
        """Half a pair is an error, since making a new one would overwrite the other half."""
        if self.certificate.exists() != self.key.exists():
            raise InputError(
                f"only one of {self.certificate} and {self.key} exists. "
                "Bring the other back, or remove it too."
            )
        return self.key.exists()


def check_host(host: str) -> None:
    _alternative_name(host)


def check_client(name: str) -> None:
    if not _NAME.fullmatch(name) or len(name) > 64:
        raise InputError(f"a client's name is up to 64 letters, digits and `_.-`, not {name!r}")


class Authority:
    """The one in a folder, made there if there is none. No file is ever overwritten."""

    def __init__(self, folder: Path) -> None:
        self.files = KeyPair.named(folder, "ca")
        self._folder = folder
        if not self.files.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _create_authority(self.files)
        try:
            self._certificate = x509.load_pem_x509_certificate(self.files.certificate.read_bytes())
            key = serialization.load_pem_private_key(self.files.key.read_bytes(), None)
        except (ValueError, TypeError):
            key = None
        if (
            not isinstance(key, ec.EllipticCurvePrivateKey)
            or key.public_key() != self._certificate.public_key()
        ):
            raise InputError(
                f"{self.files.certificate} and {self.files.key} are not an authority that "
                "crossrig made. Use another folder."
            )
        self._key = key

    def for_agent(self, host: str, days: int = DAYS) -> KeyPair:
        """Valid for `host`, and at the near end of a tunnel."""
        return self._for_server("agent", host, days, [ExtendedKeyUsageOID.SERVER_AUTH])

    def for_etcd(self, host: str, days: int = DAYS) -> KeyPair:
        """etcd's JSON gateway calls etcd itself, and shows this certificate as a client.

        An agent's must not be a client's too, or one device's key would open all the others.
        """
        usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        return self._for_server("etcd", host, days, usages)

    def for_client(self, name: str, days: int = DAYS) -> KeyPair:
        check_client(name)
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        # Once it has users, etcd's gateway refuses a client certificate with a common name.
        unit = x509.Name([x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, name)])
        return self._issue(f"client-{name}", unit, days, usage)

    def _for_server(
        self, kind: str, host: str, days: int, usages: list[x509.ObjectIdentifier]
    ) -> KeyPair:
        names = [_alternative_name(name) for name in dict.fromkeys((host, *_TUNNEL_ENDS))]
        stem = f"{kind}-{host.replace(':', '_')}"
        extensions = x509.ExtendedKeyUsage(usages), x509.SubjectAlternativeName(names)
        return self._issue(stem, _name(stem), days, *extensions)

    def _issue(
        self, stem: str, subject: x509.Name, days: int, *extensions: x509.ExtensionType
    ) -> KeyPair:
        files = KeyPair.named(self._folder, stem)
        if not files.exists():
            key = ec.generate_private_key(ec.SECP256R1())
            issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
            builder = _builder(subject, self._certificate.subject, key, days, signs=False)
            for extension in (issuer, *extensions):
                builder = builder.add_extension(extension, critical=False)
            _write(files, builder.sign(self._key, hashes.SHA256()), key)
        return files


def _create_authority(files: KeyPair) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"crossrig lab {os.urandom(4).hex()}")
    builder = _builder(name, name, key, AUTHORITY_DAYS, signs=True)
    _write(files, builder.sign(key, hashes.SHA256()), key)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, signs: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs,
        crl_sign=signs,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(datetime.now(UTC) + timedelta(days=days))
        .add_extension(x509.BasicConstraints(signs, 0 if signs else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name[:64])])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.replace("%", "?")))
    except ValueError:
        if _NAME.fullmatch(host) and len(host) <= 200:
            return x509.DNSName(host)
    raise InputError(f"{host!r} is not a host name or an IP address. Leave out any port.")


def _write(files: KeyPair, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> None:
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    files.key.touch(mode=0o600, exist_ok=False)
    files.key.write_bytes(secret)
    files.certificate.write_bytes(certificate.public_bytes(pem))
