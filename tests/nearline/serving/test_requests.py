import numpy as np
import pytest

from nearline.config import from_plain
from nearline.serving.errors import RequestError
from nearline.serving.requests import RequestReader

FEATURES = {
    "user": ["segment"],
    "item": ["category"],
    "context": ["page", "device.os"],
    "numeric": ["price"],
}


@pytest.fixture(scope="module")
def read():
    mapping = {"columns": {"item_id": "video_id", "page": "tab"}}
    return RequestReader(from_plain({"features": FEATURES, "input": mapping})).read


def test_a_repeated_item_counts_once_as_it_was_first_given(read):
    query = read(
        {"items": [{"item_id": 7, "price": 1}, "007", "7", 7.0, {"item_id": 7, "price": 2}]}
    )
    assert (query.item_ids, query.fields) == (["7", "007"], {"price": [1, None]})


def test_an_items_own_field_wins_over_the_requests(read):
    items = [{"item_id": "a", "price": 2}, {"item_id": "b", "price": None}, "c"]
    query = read({"items": items, "context": {"price": 5}, "user": {"segment": True}})
    assert query.fields == {"price": [2, 5, 5], "segment": ["true"] * 3}


def test_fields_go_by_our_names_or_the_logs_however_they_are_spelled(read):
    ours = {"items": [{"item_id": "a"}], "context": {"page": 1, "device.os": "ios"}}
    theirs = {"items": [{"videoId": "a"}], "context": {"Tab": 1, "device": {"os": "ios"}}}
    assert read(ours) == read(theirs)
    assert read(ours).fields == {"page": ["1"], "device.os": ["ios"]}


def test_fields_that_are_no_features_are_named_and_passed_over(read):
    query = read({"items": [{"item_id": "a", "title": []}], "context": {"pgae": 1, "item_id": "b"}})
    assert (query.item_ids, query.fields) == (["a"], {})
    assert sorted(query.ignored) == ["item_id", "pgae", "title"]
    assert len(read({"items": ["a"], "context": dict.fromkeys(map(str, range(99)))}).ignored) == 20


@pytest.mark.parametrize("user", [None, "", " ", "NULL", np.nan])
def test_a_missing_user_is_anonymous(read, user):
    assert read({"items": ["a"], "user_id": user}).user_id is None


@pytest.mark.parametrize(
    "request_", [{"items": [10**5000]}, {"items": [object()]}, {"items": ["a"], 1: 2}], ids=type
)
def test_what_only_python_can_send_is_refused_as_clearly(read, request_):
    with pytest.raises(RequestError):
        read(request_)
