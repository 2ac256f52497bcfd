import pytest

from tests.trainers.monitoring.feeds.watched import WITH_STAYS, shop


@pytest.fixture(scope="session")
def events():
    return shop(WITH_STAYS.layout, days=4, visits=800)
