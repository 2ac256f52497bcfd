import ssl

import pytest

from stream.errors import ConfigError
from stream.kafka.access import Access


@pytest.fixture
def access(monkeypatch):
    def access(brokers="kafka:9092", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"NEARLINE_KAFKA_{name}", value)
        return Access.of(brokers)

    return access


def test_brokers_are_read_as_people_write_them(access):
    given = access("one, two:1234,PLAINTEXT://three:5,[::1]:6")
    assert given.brokers == ("one:9092", "two:1234", "three:5", "[::1]:6")


def test_a_password_goes_over_verified_tls_unless_told_otherwise_and_is_never_shown(access):
    given = access(USERNAME="ann", PASSWORD="hunter2")
    assert given.client["security_protocol"] == "SASL_SSL"
    context = given.client["ssl_context"]
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert "hunter2" not in f"{given} {given!r}"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"brokers": "ann:hunter2@kafka:9092"}, "written host:port"),
        ({"brokers": "kafka:99999"}, "written host:port"),
        ({"brokers": ""}, "written host:port"),
        ({"PASWORD": "hunter2"}, "did you mean 'NEARLINE_KAFKA_PASSWORD'"),
        ({"PASSWORD": "hunter2"}, "needs NEARLINE_KAFKA_USERNAME"),
        ({"PROTOCOL": "tls"}, "the choices are: PLAINTEXT, SSL"),
        ({"CA_FILE": "missing.pem"}, "NEARLINE_KAFKA_CA_FILE=missing.pem"),
    ],
)
def test_mistakes_are_named_without_the_secret(given, expected, access):
    with pytest.raises(ConfigError, match=expected) as raised:
        access(**given)
    assert "hunter2" not in str(raised.value)
