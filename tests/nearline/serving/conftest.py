import pytest

from nearline.serving.ranker import Ranker
from tests.nearline.serving.servers import served


@pytest.fixture(scope="session")
def ranker(shop_run):
    return Ranker(shop_run.path, follow=False)


@pytest.fixture(scope="module")
def client(shop_run):
    with served(Ranker(shop_run.path, {"serving": {"max_items": 50}}, follow=False)) as client:
        yield client
