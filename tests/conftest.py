import os
import signal

import pytest

from stream.kafka.local import LocalBroker
from tests.brokers import NamedBroker, running, secured

# A developer's tests must page nobody.
os.environ.pop("NEARLINE_WEBHOOK", None)


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_works():
    """A shell starts a background job with SIGINT ignored, which tests of Ctrl-C would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Shared by the tests, which leave it running. Only its `address` is theirs to use."""
    if named := os.environ.get("NEARLINE_TEST_BROKERS"):
        yield NamedBroker(named)
    else:
        with running(LocalBroker(tmp_path_factory.mktemp("broker"))) as started:
            yield started


@pytest.fixture
def own_broker(tmp_path_factory):
    """A started `LocalBroker` that the test may stop, kill and start again."""
    with running(LocalBroker(tmp_path_factory.mktemp("own-broker"))) as started:
        yield started


@pytest.fixture(scope="session")
def secure_broker(tmp_path_factory):
    with secured(tmp_path_factory.mktemp("secure-broker")) as started:
        yield started
