import numpy as np

from stream.clock import LogClock, Progress, SourceClock
from stream.duration import DAY, HOUR, NEVER, SECOND

LATENESS, IDLE = 5 * SECOND, 10 * SECOND
WALL = 20_000 * DAY
OLD = WALL - 300 * DAY
SOURCES = ("a", "b")


class Worker:
    def __init__(self, progress=None, draining=False):
        self.progress = progress or Progress()
        self.clock = SourceClock(self.progress, LATENESS, IDLE, draining)
        self.now = SECOND
        self.look()

    def look(self, at_end=SOURCES):
        offsets = {source: self.progress.offsets.get(source, 0) for source in SOURCES}
        ends = {source: offsets[source] + (source not in at_end) for source in SOURCES}
        self.clock.look(self.now, offsets, ends)

    def read(self, source, *times, backlog=False):
        self.progress.offsets[source] = self.progress.offsets.get(source, 0) + 1
        self.clock.read(source, np.array(times), WALL + self.now, backlog)
        self.look()

    def wait(self, seconds, at_end=SOURCES, step=1):
        for _ in range(seconds // step):
            self.now += step * SECOND
            self.look(at_end)

    @property
    def time(self):
        """The latest `ts` that the clock would allow for."""
        lowest = self.progress.lowest(SOURCES)
        return lowest if lowest == NEVER else lowest + LATENESS + 1


def test_a_log_takes_the_clock_to_its_end_but_not_to_strays_or_past_the_wall():
    times = OLD + SECOND * np.arange(300)
    assert LogClock().read(times, WALL) == times[-1] - 1
    assert LogClock().read(times, times[100]) == times[100] - 1
    clock = LogClock()
    clock.read(times, WALL)
    assert [clock.read(np.array([OLD + DAY]), WALL) for _ in range(4)] == [
        *[times[-1] - 1] * 3,
        OLD + DAY - 1,
    ]


def test_the_clock_follows_the_slowest_source():
    worker = Worker()
    worker.read("a", OLD + HOUR)
    assert worker.time == NEVER
    worker.read("b", OLD)
    assert worker.time == OLD


def test_it_stands_still_before_the_first_record():
    worker = Worker(Progress(floor=OLD))
    worker.wait(100)
    assert worker.progress.lowest(SOURCES) == OLD


def test_a_source_stops_holding_it_back_once_read_to_its_end_for_idle():
    worker = Worker()
    worker.read("b", OLD)
    for second in range(1, 30):
        worker.wait(1)
        worker.read("a", OLD + second * SECOND)
        assert worker.time == (OLD if second < 10 else OLD + second * SECOND)


def test_a_source_with_records_to_read_holds_it_back_for_ever():
    worker = Worker()
    worker.read("b", OLD)
    worker.read("a", OLD + HOUR)
    worker.wait(100, at_end=["a"])
    assert worker.time == OLD
    assert (worker.clock.stuck(90 * SECOND), worker.clock.stuck(100 * SECOND)) == (["b"], [])


def test_a_source_that_another_worker_has_read_meanwhile_is_not_idle():
    woken, other = Worker(), Worker()
    woken.read("a", OLD)
    woken.wait(9)
    other.read("a", OLD)
    other.read("a", OLD + SECOND)
    woken.progress.merge(other.progress)
    woken.wait(5)
    assert woken.time == OLD + SECOND


def test_when_all_are_idle_it_runs_on_from_the_last_event_at_the_walls_rate():
    worker = Worker()
    worker.read("a", OLD)
    worker.wait(60)
    assert worker.time == OLD + 60 * SECOND


def test_an_old_log_that_arrives_on_idle_topics_is_not_late():
    worker = Worker()
    worker.wait(60)
    worker.read("a", OLD + DAY)
    worker.wait(9)
    assert worker.time == NEVER
    worker.read("b", OLD)
    assert worker.time == OLD


def test_an_outage_is_not_silence():
    worker = Worker()
    worker.read("a", OLD)
    worker.wait(20)
    worker.wait(3600, step=3600)
    assert worker.time == OLD + 22 * SECOND


def test_it_runs_on_after_a_crash_but_not_for_the_time_in_between():
    first = Worker()
    first.read("a", OLD)
    first.wait(20)
    second = Worker(first.progress)
    second.wait(30)
    assert second.time == OLD + 50 * SECOND


def test_it_stands_still_in_a_drain_and_after_it_until_the_next_record():
    drain = Worker(draining=True)
    drain.read("a", OLD)
    drain.wait(60)
    assert drain.time == OLD
    after = Worker(drain.progress)
    after.wait(60)
    assert after.time == OLD
    after.read("b", OLD + HOUR)
    after.wait(60)
    assert after.time == OLD + HOUR + 60 * SECOND


def test_an_event_from_a_fast_device_does_not_move_it_past_the_wall():
    worker = Worker()
    for source in SOURCES:
        worker.read(source, WALL + HOUR // 2)
    assert worker.time == WALL + worker.now


def test_nor_does_it_make_a_backlog_late():
    worker = Worker()
    for source in SOURCES:
        worker.read(source, OLD, OLD + SECOND, OLD + 2 * SECOND, OLD + HOUR, backlog=True)
    assert worker.time == OLD + SECOND


def test_a_late_event_does_not_stop_it_running_on():
    for late in (OLD - HOUR, OLD + 60 * SECOND):
        worker = Worker()
        worker.read("a", OLD)
        worker.wait(3600)
        worker.read("a", late)
        worker.wait(60)
        assert worker.time // SECOND == (OLD + HOUR) // SECOND + 60


def test_even_a_late_event_sets_it_going_after_a_drain():
    drain = Worker(draining=True)
    drain.read("a", OLD)
    after = Worker(drain.progress)
    after.read("a", OLD - HOUR)
    after.wait(60)
    assert after.time // SECOND == OLD // SECOND + 60


def test_a_source_of_attributes_that_is_never_at_its_end_does_not_hold_it_back():
    worker = Worker()
    for second in range(1, 31):
        worker.progress.offsets["b"] = second
        worker.now += SECOND
        worker.clock.read("a", np.array([OLD + second * SECOND]), WALL, False)
        worker.look(at_end=["a"])
    assert worker.time == OLD + 29 * SECOND


def test_workers_copies_merge_to_the_furthest_of_each():
    one, other = Worker(), Worker()
    one.read("a", OLD + HOUR)
    other.read("b", OLD)
    one.progress.merge(other.progress)
    other.progress.merge(one.progress)
    assert one.progress == other.progress
    assert (one.time, one.progress.offsets) == (OLD, {"a": 1, "b": 1})
