"""The alerts on simulated predictions and labels. Most faults begin on day 10."""

import numpy as np
import pytest

from stream.duration import DAY, HOUR
from tests.trainers.monitoring.decay.traffic import Fault, Traffic
from tests.trainers.steps import resume
from trainers.monitoring.decay.served import Served

RANDOM = Fault(signal=0)


def healthy(**options):
    return Traffic(1000, **options).run(10)


def kinds(traffic):
    return [row["kind"] for row in traffic.rows]


@pytest.mark.parametrize("users", [20, 500, 5000])
def test_cycles_turnover_and_days_that_differ_raise_nothing(users):
    traffic = Traffic(users, day_effect=0.1).run(28)
    assert not traffic.rows and traffic.judge.status()["click"] == "watching"


def test_lost_ranking_opens_one_alert_for_each_model_within_a_day_and_resolves():
    traffic = healthy(models=("main", "other")).run(4, RANDOM)
    assert [(row["kind"], row["subject"]) for row in traffic.rows] == [
        ("auc_decay", "main"),
        ("auc_decay", "other"),
    ]
    served, challenger = traffic.rows
    assert 10 * DAY < served["ts"] < 11 * DAY and abs(served["since"] - 10 * DAY) <= 6 * HOUR
    assert "the served model main" in served["detail"] and "challenger" in challenger["detail"]
    traffic.run(2)
    assert not traffic.alerts.opened and len(traffic.run(7).rows) == 4


@pytest.mark.parametrize(
    ("fault", "named", "spared"),
    [
        (Fault(click=0.4), "click came at 0.", "purchase"),
        (Fault(click=3), "click came at ", "purchase"),
        (Fault(purchase=0.25), "purchase given click came at 0.", ", click"),
    ],
)
def test_a_shifted_rate_is_laid_on_its_own_task_alone(fault, named, spared):
    traffic = healthy().run(4).run(6, fault)
    [row] = traffic.rows
    assert row["kind"] == "calibration_drift"
    assert named in row["detail"] and spared not in row["detail"]
    assert not traffic.run(5).alerts.opened and spared not in traffic.rows[1]["detail"]


def test_a_change_that_is_beyond_noise_but_small_raises_nothing():
    slight = Fault(appeal=0.3)
    assert kinds(Traffic(4000).run(10).run(4, slight)) == ["auc_decay"]
    assert not Traffic(4000, auc_drop=0.1).run(10).run(4, slight).rows


def test_nothing_is_raised_while_warming_up():
    traffic = Traffic(1000).run(5).run(2, RANDOM)
    assert not traffic.rows and set(traffic.judge.status().values()) == {"warming up"}


def test_a_model_that_comes_to_predict_all_late_purchases_has_not_drifted():
    assert not Traffic(4000).run(14, Fault(purchase=3)).run(6).rows


def test_a_weekly_swing_of_a_slow_task_raises_nothing_even_the_first_time():
    traffic = Traffic(4000)
    for _ in range(3):
        traffic.run(2, Fault(purchase=0.5)).run(5, Fault(purchase=1.2))
    assert not traffic.rows and traffic.judge.status()["purchase"] == "watching"


def test_one_user_who_clicks_everything_raises_nothing():
    traffic = healthy()
    day = traffic.next_day(Fault())
    bot = (day.task == 0) & (np.arange(len(day.at)) % 4 == 0)
    day.user[bot], day.labels[bot] = 7, 1
    traffic.judge.add(day)
    assert not traffic.run(2).rows


def test_labels_that_the_feeds_distrust_are_not_judged():
    traffic = healthy()
    traffic.whole_since[:] = 12 * DAY
    traffic.run(2, Fault(click=0.1))
    assert traffic.judge.status()["click"] == "labels in doubt"
    assert not traffic.run(5).rows
    assert kinds(traffic.run(1, Fault(click=0.3))) == ["calibration_drift"]


def test_a_lasting_shift_becomes_usual_unless_the_model_is_useless():
    traffic = healthy().run(16, Fault(appeal=0))
    assert kinds(traffic) == ["auc_decay", "auc_decay_resolved"]
    opened, resolved = traffic.rows
    assert resolved["ts"] - opened["ts"] == 7 * DAY and "now taken as usual" in resolved["detail"]
    assert kinds(healthy().run(35, RANDOM)) == ["auc_decay"]


def test_a_reset_resolves_and_takes_what_follows_as_usual():
    traffic = healthy().run(2, RANDOM)
    traffic.judge.reset(12 * DAY)
    assert kinds(traffic.run(10, RANDOM)) == ["auc_decay", "auc_decay_resolved"]
    assert traffic.judge.status()["click"] == "watching"


def test_alerts_do_not_depend_on_batches_or_restarts(tmp_path):
    whole, cut = healthy().run(2, RANDOM).run(3), healthy()
    for fault in [RANDOM] * 2 + [Fault()] * 3:
        day, start = cut.next_day(fault), (cut.day - 1) * DAY
        for hour in range(0, 24, 8):
            chosen = (day.at - start) // (8 * HOUR) == hour // 8
            cut.judge.add(Served(*(each[chosen] for each in day)))
            cut.judge.judge(start + (hour + 8) * HOUR)
        (tmp_path / str(start)).mkdir()
        cut.judge = resume(cut.new_judge(), cut.judge, tmp_path / str(start))
    assert len(whole.rows) == 2 and cut.rows == whole.rows
