"""The rules of docs/events.md and docs/features.md, each on a log small enough to read."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from features.behaviour import counter_names
from features.job import OUTCOMES, FeatureJob
from features.settings import Features, FeatureSettings, Lifecycle, Timing
from features.users import ACTIVE_DAYS, ACTIVE_PERIODS, IMPRESSIONS, LABELS, RECENCY, TENURE
from stream.columns import column
from stream.duration import DAY, SECOND, Duration
from stream.events import EventLayout, Fields, Task, field_column
from stream.hashing import hash_text
from tests.features.random_logs import as_batch
from tests.features.runs import joined

CLICK, STAY, PURCHASE = 1, 2, 4
FIELDS = {"user": ("segment",), "item": ("category",), "context": ("page",), "numeric": ("price",)}


def seconds(count):
    return Duration(round(count * SECOND))


# The wait is 60 s, the hold 600 s and the lateness 5 s.
SETTINGS = FeatureSettings(
    EventLayout(
        {
            "click": Task(seconds(60)),
            "stay": Task(seconds(60), "click", min_value=20),
            "purchase": Task(seconds(600), "click"),
        },
        Fields(**FIELDS),
    ),
    Timing(lateness=seconds(5)),
    Features(**FIELDS, half_lives=(seconds(100),), history=3, expiry=Duration(4 * DAY)),
    Lifecycle(window=Duration(2 * DAY)),
)
TICK = 1e-6


def event(kind, second, id=None, user="ann", item="hat", **rest):
    row = {"kind": SETTINGS.layout.kinds[kind], "ts": seconds(second), "impression_id": id}
    fields = (*SETTINGS.layout.fields.categorical, *SETTINGS.layout.fields.numeric)
    rest = {field_column(name) if name in fields else name: value for name, value in rest.items()}
    return row | {"user_id": user, "item_id": item} | rest


def shown(*arguments, **rest):
    return event("impression", *arguments, **rest)


class Shop:
    """A job, and everything that it has emitted."""

    def __init__(self, *log, until=None):
        self.job, self.feeds = FeatureJob(SETTINGS), []
        self.take(*log, until=until)

    def take(self, *log, until=None):
        self.job.push(as_batch(sorted(log, key=lambda row: row["ts"]), SETTINGS))
        clock = max(row["ts"] for row in log) + seconds(700) if until is None else seconds(until)
        self.feeds.append(self.job.advance(clock))
        return self

    def close(self):
        self.feeds.append(self.job.close())
        return self

    def values(self, part, name):
        return getattr(joined(self.feeds), part)[name].to_pylist()

    def last(self, name):
        return column(joined(self.feeds).exposures, name)[-1]

    @property
    def labels(self):
        return self.values("samples", "labels")

    @property
    def corrections(self):
        rows = joined(self.feeds).corrections.to_pylist()
        return [(row["known"] / SECOND, row["number"], row["labels"]) for row in rows]

    def tally(self, kind):
        counts = self.job.tally[SETTINGS.layout.kinds[kind] + 1].tolist()
        return {name: count for name, count in zip(OUTCOMES, counts, strict=True) if count}


def test_an_impression_with_an_id_is_a_repeat_for_the_hold_and_new_after_it():
    shop = Shop(shown(0, "r"), shown(600, "r"), shown(600 + TICK, "r"))
    assert shop.values("exposures", "ts") == [0, 600_000_001]
    assert shop.tally("impression") == {"used": 2, "repeat": 1}


@pytest.mark.parametrize(("second", "labels"), [(600, 0), (600 + TICK, CLICK)])
def test_a_label_stays_with_the_impression_that_is_held_though_its_id_comes_again(second, labels):
    assert Shop(shown(0, "r"), event("click", second, "r"), shown(601, "r")).labels == [0, labels]


def test_the_items_of_a_slate_share_an_id_but_not_their_labels():
    shop = Shop(shown(0, "r"), shown(1, "r", item="map"), event("click", 2, "r", item="map"))
    assert shop.labels == [0, CLICK]


def test_impressions_without_an_id_differ_by_time_or_event_id():
    shop = Shop(shown(0), shown(0, page="home"), shown(0, event_id="e"), shown(TICK))
    assert shop.tally("impression") == {"used": 3, "repeat": 1}


@pytest.mark.parametrize(
    ("second", "outcome"),
    [
        (event("click", 1, page="home"), "repeat"),
        (event("click", 1, event_id="e"), "organic"),
        (event("click", 1, value=3.0), "organic"),
        (event("click", 1, impression_ts=0), "organic"),
        (event("click", 2), "organic"),
    ],
)
def test_a_second_click_is_a_repeat_only_if_it_is_the_same_event(second, outcome):
    assert Shop(shown(0), event("click", 1), second).tally("click") == {"used": 1, outcome: 1}


def test_a_label_with_an_id_goes_to_that_impression_and_not_the_latest():
    assert Shop(shown(0, "a"), shown(1, "b"), event("click", 2, "a")).labels == [CLICK, 0]


def test_a_label_with_an_unknown_id_is_organic():
    shop = Shop(shown(0, "a"), event("click", 2, "lost"))
    assert (shop.labels, shop.tally("click")) == ([0], {"organic": 1})


def test_a_label_in_an_impressions_row_goes_to_that_impression():
    assert Shop(shown(0), shown(1), event("click", 2, impression_ts=0)).labels == [CLICK, 0]


@pytest.mark.parametrize(
    ("second", "id", "labels"), [(5, "r", CLICK), (5 - TICK, "r", 0), (10 - TICK, None, 0)]
)
def test_only_a_label_with_an_id_may_precede_its_impression_by_the_lateness(second, id, labels):
    assert Shop(event("click", second, id), shown(10, "r")).labels == [labels]


def test_a_label_without_an_id_goes_to_the_latest_impression_and_no_other():
    shop = Shop(shown(0), shown(1), event("click", 2), event("click", 3), shown(4))
    assert (shop.labels, shop.tally("click")) == ([0, CLICK, 0], {"used": 1, "organic": 1})


def test_a_purchase_without_an_id_goes_to_the_latest_clicked_impression():
    clicked = [shown(0, "a"), shown(1, "b"), event("click", 2, "b"), event("click", 3, "a")]
    assert Shop(*clicked, shown(4), event("purchase", 5)).labels == [CLICK, CLICK | PURCHASE, 0]


@pytest.mark.parametrize(("second", "labels"), [(60, CLICK), (60 + TICK, 0)])
def test_a_window_includes_its_end(second, labels):
    shop = Shop(shown(0), event("click", second))
    assert (shop.labels, shop.corrections) == ([labels], [])


@pytest.mark.parametrize(("value", "labels"), [(20, CLICK | STAY), (19.99, CLICK), (None, CLICK)])
def test_a_value_must_reach_min_value(value, labels):
    assert Shop(shown(0), event("click", 1), event("stay", 2, value=value)).labels == [labels]


def test_a_child_before_its_parent_is_organic():
    shop = Shop(shown(0, "r"), event("purchase", 1, "r"), event("click", 2, "r"))
    assert (shop.labels, shop.tally("purchase")) == ([CLICK], {"organic": 1})


@pytest.mark.parametrize("id", ["a", None])
def test_a_child_that_lacks_only_its_parent_is_an_orphan_once_with_its_impressions_fields(id):
    children = [
        event("purchase", 100, id),
        event("purchase", 101, id),
        event("stay", 30, id, value=9),
    ]
    others = [event("purchase", 102, id, item="cap"), event("purchase", 601, id, user="bo")]
    log = [shown(0, "a", segment="old", page="home"), shown(0, "a", user="bo"), *children, *others]
    responses = joined(Shop(*sorted(log, key=lambda row: row["ts"]), until=700).feeds).responses
    assert responses["orphan"].to_pylist() == [0, 1, 0, 0, 0]
    fields = hash_text(pa.array(["old", None, "home"])).tolist()
    assert responses.select(["shown", "fields"]).to_pylist()[1] == {"shown": 0, "fields": fields}


def test_at_one_time_attributes_go_first_then_impressions_then_parents():
    shop = Shop(event("purchase", 0), event("click", 0), shown(0), event("item", 0, category="a"))
    assert shop.labels == [CLICK | PURCHASE]
    assert shop.values("exposures", "field.category") == ["a"]


def test_impressions_that_differ_only_in_event_id_are_taken_in_one_order():
    tied = [shown(0, event_id="e"), shown(0, event_id="f")]
    click = event("click", 1, event_id="e", impression_ts=0)
    assert sorted(Shop(*tied, click).labels) == [0, CLICK]
    assert Shop(*tied, click).labels == Shop(*reversed(tied), click).labels


def test_clicked_and_unclicked_impressions_wait_equally_long():
    shop = Shop(shown(0), shown(0, item="map"), event("click", 1), until=65 - TICK)
    assert shop.labels == []
    assert shop.take(until=65).values("samples", "known") == [65 * SECOND] * 2


@pytest.mark.parametrize(
    ("second", "labels", "corrections"),
    [
        (60, CLICK | PURCHASE, []),
        (60 + TICK, CLICK, [(65.000001, 1, PURCHASE)]),
        (600, CLICK, [(605, 1, PURCHASE)]),
        (600 + TICK, CLICK, []),
    ],
)
def test_a_label_after_the_wait_is_a_correction(second, labels, corrections):
    shop = Shop(shown(0), event("click", 1), event("purchase", second))
    assert (shop.labels, shop.corrections) == ([labels], corrections)


def test_an_anonymous_event_labels_only_by_id_or_row():
    shop = Shop(
        *(shown(second, id, user=None) for second, id in [(0, "r"), (1, None), (2, None)]),
        event("click", 3, "r", user=None),
        event("click", 3, user=None, impression_ts=SECOND),
        event("click", 3, user=None),
    )
    assert shop.labels == [CLICK, CLICK, 0]


def test_anonymous_impressions_share_no_state():
    shop = Shop(shown(0, "r", user=None), event("click", 1, "r", user=None), shown(50, user=None))
    assert not any(shop.last(name).any() for name in ("counts", "window", "history"))
    assert np.isnan(shop.last("activity")).all()
    assert shop.job.unfinished_period().num_rows == 0


def test_close_ends_the_waits_and_later_labels_are_corrections():
    shop = Shop(shown(0), event("click", 1), shown(9, item="map"), until=10).close()
    assert (shop.labels, shop.values("samples", "known")) == ([CLICK, 0], [10 * SECOND] * 2)
    shop.take(event("click", 11, item="map"), shown(12, item="cup"), event("click", 13, item="cup"))
    assert shop.values("samples", "number") == [1, 2, 3]
    assert (shop.labels, shop.corrections) == ([CLICK, 0, CLICK], [(16, 2, CLICK)])


@pytest.mark.parametrize(
    ("click", "labels", "corrections"),
    [(8, [CLICK, 0], []), (9, [0, CLICK], []), (11, [0, 0], [(16, 1, CLICK)])],
)
def test_a_label_within_the_lateness_of_close_is_not_lost(click, labels, corrections):
    log = [shown(0, "r"), event("click", click, "s" if click == 9 else "r"), shown(12, "s")]
    shop = Shop(*log, until=10).close().close().take(until=100)
    assert (shop.labels, shop.corrections) == (labels, corrections)


def test_a_clock_that_goes_back_is_ignored():
    shop = Shop(shown(0), until=100).take(until=50)
    assert (shop.job.clock, shop.labels) == (100 * SECOND, [0])


def test_a_late_impression_is_taken_at_the_clock_and_keeps_its_own_time():
    shop = Shop(shown(50, item="map"), until=100).take(shown(10))
    assert shop.values("exposures", "ts") == [50 * SECOND, 10 * SECOND]
    assert shop.values("exposures", "at") == [50 * SECOND, 100 * SECOND + 1]
    assert shop.values("samples", "known") == [115 * SECOND, 165 * SECOND + 1]


@pytest.mark.parametrize(("second", "labels"), [(70, CLICK), (70 + TICK, 0), (101, 0)])
def test_the_window_of_a_late_impression_runs_from_its_own_time(second, labels):
    shop = Shop(until=100).take(shown(10), event("click", second))
    assert (shop.labels, shop.corrections) == ([labels], [])


@pytest.mark.parametrize(
    ("clock", "labels", "corrections"),
    [
        (40, CLICK, []),
        (100, 0, [(105.000001, 1, CLICK)]),
        (600 - TICK, 0, [(605, 1, CLICK)]),
        (606, 0, []),
    ],
)
def test_a_late_label_counts_while_its_impression_is_held(clock, labels, corrections):
    shop = Shop(shown(0), until=clock).take(event("click", 30))
    assert (shop.labels, shop.corrections) == ([labels], corrections)


def test_a_late_label_without_an_id_goes_to_the_impression_before_its_own_time():
    shop = Shop(shown(0), shown(20), until=30).take(event("click", 10))
    assert shop.labels == [CLICK, 0]


def test_a_late_impression_does_not_take_the_click_of_a_later_one():
    shop = Shop(shown(20), until=30).take(shown(10), event("click", 35))
    assert shop.values("exposures", "ts") == [20 * SECOND, 10 * SECOND]
    assert shop.labels == [CLICK, 0]


def test_a_late_impression_does_not_take_the_purchase_of_a_later_one():
    shop = Shop(shown(20), event("click", 21), until=30)
    shop.take(shown(10), event("click", 11), event("purchase", 35))
    assert shop.labels == [CLICK | PURCHASE, CLICK]


def test_late_events_that_were_seen_are_repeats():
    log = [shown(0, "r"), shown(1), event("click", 2, "r"), event("click", 3)]
    shop = Shop(*log, until=500).take(*log)
    assert shop.tally("impression") == shop.tally("click") == {"used": 2, "repeat": 2}


def test_an_overlap_of_the_whole_hold_is_told_as_repeats():
    log = [shown(0, "r"), event("click", 0, "r")]
    shop = Shop(*log, until=600).take(*log)
    assert shop.tally("impression") == shop.tally("click") == {"used": 1, "repeat": 1}


def test_a_repeat_is_still_one_when_an_overlap_brings_it_again():
    shop = Shop(shown(0, "r"), shown(500, "r"), until=700).take(shown(500, "r"))
    assert shop.tally("impression") == {"used": 1, "repeat": 2}


def test_a_late_attribute_does_not_replace_a_newer_one():
    shop = Shop(event("item", 20, category="new"), until=30)
    shop.take(event("item", 10, category="old", price=2.0), shown(40))
    assert shop.values("exposures", "field.category") == ["new"]
    assert shop.values("exposures", "numeric") == [[2.0]]


def test_a_late_impression_sees_no_attribute_from_after_the_clock():
    shop = Shop(event("item", 0, category="old"), until=30)
    shop.take(shown(10), event("item", 31, category="new"))
    assert shop.values("exposures", "field.category") == ["old"]


def test_attributes_hold_from_their_time_on_and_a_missing_value_changes_none():
    updates = [event("user", 1, segment="a"), event("user", 2), event("user", 3, segment="b")]
    shop = Shop(*updates, *map(shown, [1 - TICK, 1, 2, 3]), shown(4, segment="own"), shown(5))
    assert shop.values("exposures", "field.segment") == [None, "a", "a", "b", "own", "b"]


def test_attributes_keep_their_text_while_old_values_are_forgotten():
    shop = Shop(event("item", 0, category="a"), event("user", 0, segment="b"), until=0)
    for second in range(1, 30):
        shop.take(event("item", second, item="map", category=f"c{second}"), until=second)
    shop.take(shown(40), shown(41, item="map"))
    assert shop.values("exposures", "field.category") == ["a", "c29"]
    assert shop.values("exposures", "field.segment") == ["b", "b"]


def test_a_number_comes_from_the_impression_then_the_item_then_the_user():
    updates = [event("user", 1, price=1.0), event("item", 2, price=2.0)]
    shop = Shop(*updates, shown(0), shown(1), shown(2), shown(3, price=0.0))
    assert_array_equal(shop.values("exposures", "numeric"), [[np.nan], [1.0], [2.0], [0.0]])


@pytest.mark.parametrize(("second", "seen"), [(5, 0), (5 + TICK, 1)])
def test_an_impression_sees_only_events_older_than_the_lateness(second, seen):
    assert Shop(shown(0), shown(second)).last("window")[IMPRESSIONS] == seen


def test_counts_halve_each_half_life_and_a_label_counts_under_its_impressions_fields():
    shop = Shop(
        shown(0, page="home"),
        event("click", 0, page="search"),
        event("purchase", 100),
        event("purchase", 150, item="organic"),
        shown(200, item="map", page="home"),
    )
    names, counted = counter_names(SETTINGS.layout.fields), [0.25, 0.25, 0, 0.5]
    assert dict(zip(names, shop.last("counts")[:, 0].tolist(), strict=True)) == {
        "user": counted,
        "user and item": [0, 0, 0, 0],
        "user and category": [0, 0, 0, 0],
        "user and page": counted,
    }
    assert_array_equal(shop.last("idle"), [100, np.nan, np.nan, 100])


def test_activity_counts_organic_events_and_utc_days():
    shop = Shop(event("purchase", 86_399), event("purchase", 86_400), shown(86_410))
    assert shop.last("activity")[[RECENCY, TENURE, ACTIVE_DAYS]].tolist() == [10, 11, 2]


def test_history_is_latest_first_and_merges_events_in_a_row_on_one_item():
    items = ["cup", "hat", "map", "hat", "hat"]
    shop = Shop(
        *(event("click", n, item=item) for n, item in enumerate(items)), shown(5), shown(20)
    )
    assert_array_equal(shop.last("history"), hash_text(pa.array(["hat", "map", "hat"])))
    assert shop.last("history_age").tolist() == [16, 18, 19]


@pytest.mark.parametrize(("second", "days"), [(4 * 86_400, 1), (4 * 86_400 + TICK, np.nan)])
def test_a_user_is_forgotten_after_a_silence_longer_than_the_expiry(second, days):
    assert_array_equal(Shop(shown(0), shown(second)).last("activity")[ACTIVE_DAYS], days)


def test_a_label_leaves_the_window_with_its_impression_and_a_dormant_user_is_still_summarised():
    shop = Shop(shown(86_399), event("click", 86_400), until=9 * 86_400)
    assert shop.values("summaries", "period") == [0, DAY, 2 * DAY, 3 * DAY, 4 * DAY]
    windows = np.array(shop.values("summaries", "window"))
    assert windows[:, ACTIVE_PERIODS].tolist() == [1, 2, 1, 0, 0]
    assert windows[:, IMPRESSIONS].tolist() == [1, 1, 0, 0, 0]
    assert windows[:, LABELS].tolist() == [0, 1, 0, 0, 0]
