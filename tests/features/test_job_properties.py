"""The feature job on random logs: against the reference, and against itself."""

import random
from bisect import bisect
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from features.job import FeatureJob
from stream.columns import column
from stream.events import IMPRESSION, UNDATED, USER_UPDATE
from stream.state import read_state, write_state
from tests.features.random_logs import as_batch, random_log, random_settings
from tests.features.runs import (
    assert_matches_reference,
    exactly,
    final_clock,
    joined,
    output,
    random_cuts,
    reference_for,
    run,
)


def case(seed, size=150):
    settings = random_settings(seed)
    return random_log(settings, seed, size), settings


@pytest.mark.parametrize("seed", range(70))
def test_labels_and_features_equal_the_reference(seed):
    log, settings = case(seed)
    cuts = random_cuts(log, seed, count=seed % 4 * 8)
    assert_matches_reference(log, settings, *run(log, settings, cuts))


@pytest.mark.parametrize("seed", range(100, 112))
def test_shards_together_equal_the_reference(seed):
    log, settings = case(seed)
    jobs, feeds = run(log, settings, random_cuts(log, seed, 6), shards=2 + seed % 3)
    assert_matches_reference(log, settings, jobs, feeds)


@pytest.mark.parametrize("seed", range(200, 212))
def test_a_cut_after_every_row_changes_no_bit(seed):
    log, settings = case(seed, size=100)
    assert output(*run(log, settings, range(1, len(log)))) == output(*run(log, settings))


@pytest.mark.parametrize("seed", range(300, 320))
def test_the_order_of_tied_rows_changes_no_bit(seed):
    log, settings = case(seed)
    shuffled = sorted(random.Random(seed).sample(log, len(log)), key=lambda row: row["ts"])
    assert shuffled != log
    assert output(*run(shuffled, settings, random_cuts(log, seed))) == output(*run(log, settings))


@pytest.mark.parametrize("seed", range(400, 406))
def test_sources_pushed_one_after_another_change_no_bit(seed):
    log, settings = case(seed)
    job = FeatureJob(settings)
    for source in range(3):
        job.push(as_batch(log[source::3], settings))
    feeds = [job.advance(log[len(log) // 2]["ts"]), job.advance(final_clock(log, settings))]
    assert output([job], [feeds]) == output(*run(log, settings))


@pytest.mark.parametrize("seed", range(500, 512))
def test_saving_and_loading_at_any_cut_changes_no_bit(seed, tmp_path_factory):
    log, settings = case(seed, size=100)

    def reloaded(job):
        folder, fresh = tmp_path_factory.mktemp("state"), FeatureJob(settings)
        write_state(job.state_dict(), folder)
        fresh.load_state_dict(read_state(folder))
        return fresh

    cuts = [0, *random_cuts(log, seed, 15)]
    assert output(*run(log, settings, cuts, after_cut=reloaded)) == output(*run(log, settings))


@pytest.mark.parametrize("seed", range(600, 610))
def test_a_feed_holds_in_order_what_became_known_since_the_last(seed):
    log, settings = case(seed)
    _, [feeds] = run(log, settings, random_cuts(log, seed, 25))
    times = {"exposures": "at", "samples": "known", "corrections": "known", "summaries": "known"}
    clocks = [feed.clock for feed in feeds]
    for part, name in times.items():
        known = column(getattr(joined(feeds), part), name)
        assert known.tolist() == sorted(known)
        emitted = np.cumsum([getattr(feed, part).num_rows for feed in feeds])
        assert emitted.tolist() == np.searchsorted(known, clocks, "right").tolist()


@pytest.mark.parametrize("seed", range(650, 662))
def test_an_early_sample_comes_when_its_wait_ends_and_is_the_same(seed):
    log, settings = case(seed, size=100)
    job, feeds = FeatureJob(settings), []
    job.push(as_batch(log, settings))
    for clock in [*sorted({row["ts"] for row in log}), final_clock(log, settings)]:
        feeds.append(job.advance(clock, early=True))
        ended = sum((column(feed.exposures, "at") + settings.wait <= clock).sum() for feed in feeds)
        assert sum(len(feed.samples) for feed in feeds) == ended
    assert output([job], [feeds]) == output(*run(log, settings))


@pytest.mark.parametrize("seed", range(700, 712))
def test_the_unfinished_period_holds_the_events_known_so_far(seed):
    log, settings = case(seed, size=80)
    expected, period = (
        reference_for(log, settings, run(log, settings)[1]),
        settings.lifecycle.period,
    )
    job = FeatureJob(settings)
    job.push(as_batch(log, settings))
    for last in sorted({row["ts"] for row in log[::5]} - {UNDATED}):
        job.advance(last + settings.lateness)
        end = (last // period + 1) * period
        rows = expected.summary(end, before=last + 1) if last + 1 < end else []
        given = job.unfinished_period().sort_by("user_id").to_pylist()
        assert given == [{"known": job.clock} | row for row in rows]


def exposures_before(ts, log, settings):
    exposures = joined(run(log, settings)[1][0]).exposures
    return exactly(exposures.filter(pa.array(column(exposures, "ts") < ts)))


@pytest.mark.parametrize("seed", range(800, 812))
def test_changing_events_and_attributes_from_a_time_on_changes_no_earlier_exposure(seed):
    log, settings = case(seed, size=100)
    shown = [row["ts"] for row in log if row["kind"] == IMPRESSION]
    start = random.Random(seed).choice(shown[len(shown) // 2 :]) + 1
    # The same users, items and ids, all at once, so that any leak has something to carry.
    other = [row | {"ts": start} for row in random_log(settings, seed + 1000, 60) + log[::2]]
    changed = [row for row in log if row["ts"] < start] + other
    before = exposures_before(start, log, settings)
    assert before
    assert exposures_before(start, changed, settings) == before


@pytest.mark.parametrize("seed", range(900, 912))
def test_a_log_that_overlaps_the_run_adds_only_repeats(seed):
    log, settings = case(seed)
    clock = log[len(log) // 2]["ts"]
    old, new = [row for row in log if row["ts"] <= clock], [row for row in log if row["ts"] > clock]
    overlap = [row for row in old if row["ts"] > clock - settings.hold]

    job = FeatureJob(settings)
    job.push(as_batch(old, settings))
    feeds = [job.advance(clock)]
    job.push(as_batch(overlap + new, settings))
    feeds.append(job.advance(final_clock(log, settings)))

    [expected] = output(*run(log, settings))
    for row in overlap:
        if row["kind"] >= IMPRESSION:
            expected["tally"][row["kind"] - IMPRESSION][1] += 1
    assert output([job], [feeds]) == [expected]


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_late_events_and_closes_lose_nothing_and_extra_clock_marks_change_no_bit(seed):
    log, settings = case(seed)
    rng, cuts = random.Random(seed), random_cuts(log, seed)
    clocks = [*(log[cut]["ts"] - 1 for cut in cuts), final_clock(log, settings)]
    arrivals = [[] for _ in clocks]
    for index, row in enumerate(log):
        arrivals[min(bisect(cuts, index) + rng.choice([0, 0, 1, 2]), len(cuts))].append(row)

    def take(marks):
        job, feeds = FeatureJob(settings), []
        for step, (rows, clock) in enumerate(zip(arrivals, clocks, strict=True)):
            job.push(as_batch(rows, settings))
            feeds += [job.advance(mark) for mark in marks if job.clock < mark < clock]
            feeds.append(job.advance(clock))
            if step % 5 == 4:
                feeds.append(job.close())
        feeds.append(job.advance(clock + 1 + settings.hold + settings.lateness))
        return job, feeds

    job, feeds = take([])
    marked_job, marked_feeds = take([row["ts"] for row in log[::3]])
    assert output([marked_job], [marked_feeds]) == output([job], [feeds])

    feed, kinds = joined(feeds), range(IMPRESSION, len(settings.layout.tasks))
    assert (column(feed.exposures, "at") > column(feed.exposures, "ts")).any()
    assert job.tally.sum(axis=1).tolist() == [sum(r["kind"] == k for r in log) for k in kinds]
    assert feed.samples["number"].to_pylist() == list(range(1, job.tally[0, 0] + 1))
    bits = feed.samples["labels"].to_pylist() + feed.corrections["labels"].to_pylist()
    assert job.tally[1:, 0].tolist() == [sum(b >> task & 1 for b in bits) for task in kinds[1:]]


def bytes_by_part(state, path=""):
    if isinstance(state, np.ndarray | pa.Table):
        return Counter({path: state.nbytes})
    if isinstance(state, dict):
        return sum(
            (bytes_by_part(part, f"{path}/{name}") for name, part in state.items()), Counter()
        )
    if isinstance(state, list):
        return sum((bytes_by_part(part, path) for part in state), Counter())
    return Counter()


def test_state_stays_flat_while_users_and_items_come_and_go():
    settings = next(
        settings
        for settings in map(random_settings, range(100))
        if settings.layout.fields.user and settings.layout.fields.item
    )
    visit = [row for row in random_log(settings, 0, size=60) if row["kind"] >= IMPRESSION]
    job, early, late = FeatureJob(settings), Counter(), Counter()
    for generation in range(80):
        start = generation * settings.expiry // 2
        # Attributes never expire, so only their values change.
        log = [{"ts": start, "kind": USER_UPDATE, "user_id": "x", "field.segment": f"{start:020}"}]
        for index, row in enumerate(visit):
            ids = {name: f"{row[name]} {generation:03}" for name in ("user_id", "item_id")}
            log.append(row | ids | {"ts": start + index * settings.expiry // 2 // len(visit)})
        job.push(as_batch(log, settings))
        job.advance(log[-1]["ts"] - 1)
        peaks = early if generation < 25 else late
        peaks |= bytes_by_part(job.state_dict())
    # Part by part, since a small table that leaks would hide behind the large ones.
    assert early
    assert [part for part in late if late[part] > 1.5 * early[part]] == []
