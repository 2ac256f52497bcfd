"""Where a cluster is and how to get in. Secrets come from the environment and stay in memory."""

import os
import re
import ssl
from dataclasses import dataclass, field
from typing import Any, Self

from stream.errors import ConfigError, check_known

PREFIX = "NEARLINE_KAFKA_"
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_VARIABLES = (
    "PROTOCOL",
    "MECHANISM",
    "USERNAME",
    "PASSWORD",
    "CA_FILE",
    "CERT_FILE",
    "KEY_FILE",
    "KEY_PASSWORD",
)


@dataclass(frozen=True)
class Access:
    brokers: tuple[str, ...]
    # Keyword arguments that kafka-python's clients and aiokafka's both take.
    security: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, brokers: str) -> Self:
        """From `host:port,host:port`, and the variables `NEARLINE_KAFKA_*`."""
        return cls(tuple(map(_address, brokers.split(","))), _security())

    @property
    def client(self) -> dict[str, Any]:
        return {"bootstrap_servers": list(self.brokers), "client_id": "nearline", **self.security}

    def __str__(self) -> str:
        return ",".join(self.brokers)


def _address(text: str) -> str:
    found = re.fullmatch(
        r"(?:PLAINTEXT://)?([\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", text.strip()
    )
    if not found or not 0 < int(found[2] or 9092) < 65536:
        # It is not quoted, since it may hold a password.
        raise ConfigError(
            f"brokers are written host:port, with commas between; {PREFIX}PROTOCOL, "
            f"{PREFIX}USERNAME and {PREFIX}PASSWORD say how to get in"
        )
    return f"{found[1]}:{found[2] or 9092}"


def _security() -> dict[str, Any]:
    names = [name for name in os.environ if name.startswith(PREFIX)]
    check_known("the environment", names, [PREFIX + name for name in _VARIABLES])
    given = {name.removeprefix(PREFIX): os.environ[name] for name in names if os.environ[name]}
    logs_in = bool({"USERNAME", "PASSWORD"} & given.keys())
    certified = bool({"CA_FILE", "CERT_FILE"} & given.keys())
    # A password goes out in the clear only where the user says so.
    usual = "SASL_SSL" if logs_in else "SSL" if certified else "PLAINTEXT"
    protocol = given.get("PROTOCOL", usual).upper()
    check_known(f"{PREFIX}PROTOCOL", [protocol], _PROTOCOLS)
    security: dict[str, Any] = {"security_protocol": protocol}
    if protocol.startswith("SASL"):
        mechanism = given.get("MECHANISM", "PLAIN").upper()
        check_known(f"{PREFIX}MECHANISM", [mechanism], _MECHANISMS)
        if not {"USERNAME", "PASSWORD"} <= given.keys():
            raise ConfigError(f"{protocol} needs {PREFIX}USERNAME and {PREFIX}PASSWORD")
        security |= {
            "sasl_mechanism": mechanism,
            "sasl_plain_username": given["USERNAME"],
            "sasl_plain_password": given["PASSWORD"],
        }
    if protocol.endswith("SSL"):
        security["ssl_context"] = _tls(given)
    return security


def _tls(given: dict[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=given.get("CA_FILE"))
        if "CERT_FILE" in given:
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = given.get("KEY_PASSWORD", "")
            context.load_cert_chain(given["CERT_FILE"], given.get("KEY_FILE"), password)
    except OSError as error:
        files = ", ".join(f"{PREFIX}{name}={given[name]}" for name in given if "FILE" in name)
        raise ConfigError(f"the TLS files cannot be loaded ({error}): {files}") from None
    return context
