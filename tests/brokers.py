"""Real Apache Kafka brokers for the tests. The fixtures are in conftest.py."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from stream.kafka.local import HOST, LocalBroker, MissingToolError, free_port

USER, PASSWORD = "tester", "a-throwaway-password"


@dataclass(frozen=True)
class NamedBroker:
    """The user's. Tests may share it with others, so they give their topics unique names."""

    address: str


@dataclass(frozen=True)
class SecureBroker:
    address: str  # in the clear and with no login, for setting tests up
    sasl_ssl: str  # PLAIN and SCRAM-SHA-512
    sasl_plaintext: str  # likewise
    mutual_tls: str
    ca_file: Path
    cert_file: Path  # the client's
    key_file: Path
    user: str = USER
    password: str = PASSWORD


def unavailable(reason):
    """Skip the test, except in CI, where a skip would hide that nothing was tested."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}. CI is set, so this is not skipped", pytrace=False)
    pytest.skip(reason)


@contextmanager
def running(broker):
    try:
        broker.start()
    except MissingToolError as error:
        unavailable(str(error))
    try:
        yield broker
    finally:
        broker.drop()


@contextmanager
def secured(folder):
    authority = trustme.CA()
    server, client = authority.issue_cert(HOST, "localhost"), authority.issue_cert("client.test")
    secure = SecureBroker(
        *(f"{HOST}:{free_port()}" for _ in range(4)),
        *(folder / name for name in ("ca.pem", "client.pem", "client.key")),
    )
    authority.cert_pem.write_to_path(secure.ca_file)
    client.cert_chain_pems[0].write_to_path(secure.cert_file)
    client.private_key_pem.write_to_path(secure.key_file)

    settings = {
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": _pkcs8(server.private_key_pem.bytes()),
        "ssl.keystore.certificate.chain": server.cert_chain_pems[0].bytes().decode(),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": secure.ca_file,
        "listener.name.ssl.ssl.client.auth": "required",
    }
    security = "org.apache.kafka.common.security"
    for listener in ("sasl_ssl", "sasl_plaintext"):
        settings[f"listener.name.{listener}.plain.sasl.jaas.config"] = (
            f'{security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        )
        settings[f"listener.name.{listener}.scram-sha-512.sasl.jaas.config"] = (
            f"{security}.scram.ScramLoginModule required;"
        )
    broker = LocalBroker(folder, int(secure.address.rpartition(":")[2]), settings)
    for protocol, address in [
        ("SASL_SSL", secure.sasl_ssl),
        ("SASL_PLAINTEXT", secure.sasl_plaintext),
        ("SSL", secure.mutual_tls),
    ]:
        broker.settings["listeners"] += f",{protocol}://{address}"
        broker.settings["listener.security.protocol.map"] += f",{protocol}:{protocol}"
    with running(broker):
        _add_scram_user(broker.address)
        yield secure


def _pkcs8(key):
    """The only form of PEM key that Kafka reads."""
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    loaded = serialization.load_pem_private_key(key, None)
    return loaded.private_bytes(*form, serialization.NoEncryption()).decode()


def _add_scram_user(address):
    admin = KafkaAdminClient(bootstrap_servers=address)
    try:
        user = UserScramCredentialUpsertion(USER, ScramMechanism.SCRAM_SHA_512, PASSWORD)
        admin.alter_user_scram_credentials([user])
        # The broker applies the controller's records in order: with the topic, it has the user.
        admin.create_topics({"scram-is-ready": {"num_partitions": 1, "replication_factor": 1}})
        admin.wait_for_topics(["scram-is-ready"])
    finally:
        admin.close()
