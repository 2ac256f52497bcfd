import json
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import nearline
from nearline.ope.evaluation import evaluate_policy
from nearline.simulator.loop import play
from stream.errors import NearlineError
from tests.nearline.replays import rows, write_log
from trainers.settings import BanditSettings

DATA = Path(os.environ.get("NEARLINE_DATA", ""))
OBD = Path(__file__).parents[3] / "examples" / "obd.toml"
START, MINUTE = 1_767_225_600_000, 60_000
EVENTS = {"tasks": {"click": {"window": "10m"}}, "features": {"context": ["page"]}}
ROWS = {"tasks": EVENTS["tasks"], "input": {"labels": {"click": "click"}}}
CHANCE = {"a": 0.6, "b": 0.2, "c": 0.1}


def slates(count=600):
    """One a minute, of three items in a random order. Position plays no part in a click."""
    random, records = np.random.default_rng(0), []
    for n in range(count):
        for slot, item in enumerate(random.permutation([*CHANCE]).tolist(), 1):
            ids = {"user_id": f"u{n % 50}", "item_id": item, "impression_id": f"r{n}"}
            served = {"position": slot, "propensity": 1 / 3, "page": "xy"[n % 2]}
            mine = {"mine": float(item == "abc"[slot - 1])}
            records.append({"type": "impression", "ts": START + n * MINUTE} | ids | served | mine)
            if random.random() < CHANCE[item]:
                records.append({"type": "click", "ts": START + n * MINUTE + 900} | ids)
    return records


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    records = slates()
    return write_log(tmp_path_factory.mktemp("ope") / "log.jsonl", records + records[:7])


@pytest.fixture(scope="module")
def run(log):
    return nearline.replay(log, log.parent / "run", EVENTS, close_windows=True).run.path


def written(folder, text, name="policy.csv"):
    (folder / name).write_text(text)
    return folder / name


def values(result):
    return {name: each.value for name, each in result.estimates.items()}


def test_events_are_joined_and_repeats_and_open_windows_do_not_count(log):
    records, result = slates(), evaluate_policy(log, config=EVENTS)
    end = records[-1]["ts"] - 10 * MINUTE
    final = {each["impression_id"] for each in records if each["ts"] <= end}
    clicks = sum(each["type"] == "click" and each["impression_id"] in final for each in records)
    assert (result.impressions, result.clusters) == (3 * len(final), 50)
    assert result.left_out == {"click is not final": 1800 - 3 * len(final)}
    assert result.logged.value == pytest.approx(clicks / result.impressions)
    assert values(result)["ips"] == pytest.approx(result.logged.value)
    assert not result.warnings
    assert evaluate_policy(log, config=EVENTS, close_windows=True).impressions == 1800


@pytest.mark.parametrize("policy", ["uniform", "thompson"])
def test_a_run_gives_what_its_log_gives(log, run, policy):
    of_log = evaluate_policy(log, policy, EVENTS, close_windows=True)
    assert asdict(evaluate_policy(run, policy, close_windows=True)) == asdict(of_log)


@pytest.mark.parametrize(
    "policy", ["model", "greedy", "thompson", "ucb", "epsilon_greedy", "explore_then_commit"]
)
def test_a_policy_that_learns_is_worth_nearly_the_best_item(run, policy):
    result = evaluate_policy(run, policy, position=1, among="slate")
    query = "SELECT avg(click) FROM samples WHERE position = 1 AND item_id = 'a' AND click_final"
    [(best,)] = rows(nearline.Run(run), query)
    assert list(values(result).values()) == pytest.approx([best] * 4, abs=0.03)
    assert result.logged.value < best - 0.15


def test_a_bandit_knows_no_reward_before_its_wait_has_ended(tmp_path):
    def probabilities(gap):
        lines = "".join(f"{START + n * gap},{'ab'[n % 2]},0.5,{n % 2}\n" for n in range(4))
        path = written(tmp_path, "ts,item_id,propensity,click\n" + lines, "log.csv")
        return values(evaluate_policy(path, "greedy", ROWS))["ips"]

    assert (probabilities(3 * MINUTE), probabilities(11 * MINUTE)) == (0.5, 1)


def test_items_are_on_offer_in_their_day_or_in_the_whole_log(tmp_path):
    lines = [f"{START + n * 720 * MINUTE},{item},0.5,1" for n, item in enumerate("abcd")]
    path = written(tmp_path, "\n".join(["ts,item_id,propensity,click", *lines]), "log.csv")
    by_day, whole = (evaluate_policy(path, config=ROWS, among=each) for each in ("day", "log"))
    assert (by_day.mean_weight, whole.mean_weight) == (1, 0.5)
    assert "the weights average 0.5, not 1" in whole.warnings[0]


def test_a_column_and_a_table_of_one_policy_agree(log, tmp_path):
    table = written(
        tmp_path, "My policy\n\nItem ID;position;probability\na;1;1\nb;2.0;1\nc;3;1\nb;1;0\n"
    )
    of_table = values(evaluate_policy(log, config=EVENTS, policy_file=table, position=2))
    of_column = values(evaluate_policy(log, config=EVENTS, policy_column="mine", position=2))
    assert of_table == of_column | {"dr": pytest.approx(0.2, abs=0.06)}
    assert of_column["dr"] == pytest.approx(0.2, abs=0.06)


def test_a_table_may_vary_by_context_and_name_items_that_the_log_lacks(run, tmp_path):
    table = written(tmp_path, "page,item_id,probability\nx,a,1\ny,c,0.5\ny,unseen,0.5\n")
    result = evaluate_policy(run, policy_file=table)
    assert values(result)["ips"] == pytest.approx((0.6 + 0.05) / 2, abs=0.04)
    assert "poor overlap: the weights average 0.75" in result.warnings[0]
    assert "gives 25% of its slots to items that are nowhere in the log" in result.warnings[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item_id,probability\na,0.5\nb,0.4", "adds up to 0.9"),
        ("item_id,probability\na,0.5\nb,half", r'csv:3: probability .* not "half"'),
        ("item_id,probability\na,1.5\nb,-0.5", "csv:2: probability must be a number from 0 to 1"),
        ("item_id;probability\na;0,5\nb;0,5", 'csv:2: .*decimal = ","'),
        ("item_id,probability\n,1", "csv:2: missing item_id"),
        ("item_id,country,probability\na,de,0.5\na,fr,0.5", "'a' more than once.*page"),
        ("item_id,page,probability\na,x,1", "has no row with the page of 885 of 1,800"),
        ("item_id,p\na,1", "Columns found: item_id, p"),
        ("", "needs rows with"),
        ("item_id,probability\nz,1", "no overlap"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(run, tmp_path, text, message):
    with pytest.raises(NearlineError, match=message):
        evaluate_policy(run, policy_file=written(tmp_path, text))


def with_propensities(folder, *propensities):
    lines = [f"{START + n},a,{each},1" for n, each in enumerate(propensities)]
    return written(folder, "\n".join(["ts,item_id,propensity,click", *lines]), "log.csv")


@pytest.mark.parametrize(
    ("propensities", "options", "message"),
    [
        (["", ""], {}, "no impression has a `propensity`"),
        ([1, 0, 1], {}, r"is 0 for 1 of 3 impressions \(the first: item 'a' at 2026-01-01"),
        ([1, 1.5, 1], {}, "not a number from 0 to 1 in 1 records"),
        ([1], {"config": None}, r'\[input.labels\] click = "click"'),
        ([1], {"config": {"input": {"columns": {"type": ""}}}}, "not final.*--close-windows"),
        ([1], {"position": 1}, "in another position"),
        ([1], {"policy": "model"}, "needs a run"),
        ([1], {"policy": "thomson"}, "did you mean 'thompson'"),
        ([1], {"policy_column": "ts"}, "column is not a number from 0 to 1"),
        ([1], {"policy_column": "mine"}, "column 'mine'"),
        ([1], {"policy_file": "absent.csv"}, "absent.csv cannot be read"),
        ([1], {"reward": "like"}, "the choices are: click"),
        ([1], {"level": 95}, "between 0 and 1"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(tmp_path, propensities, options, message):
    with pytest.raises(NearlineError, match=message):
        evaluate_policy(with_propensities(tmp_path, *propensities), **{"config": ROWS} | options)


def test_what_is_left_out_is_counted(tmp_path):
    path = with_propensities(tmp_path, 1, 0, "", 1.5, 1)
    result = evaluate_policy(path, config=ROWS, skip_invalid=True)
    assert (result.impressions, values(result)["ips"]) == (2, 1)
    assert result.left_out == {
        "no propensity": 1,
        "a propensity of 0": 1,
        "rejected: propensity is not between 0 and 1": 1,
    }


def test_the_command_prints_a_table_or_json(command, run):
    printed = json.loads(command("ope", run, "--policy", "ucb", "--json").out)
    assert printed == asdict(evaluate_policy(run, "ucb"))
    table = command("ope", run, "--policy", "ucb").out
    assert f"doubly robust         {printed['estimates']['dr']['value']:.6f}" in table


def test_the_estimates_find_the_simulators_truth_in_an_adaptive_log(tmp_path):
    shop = nearline.Shop(users=1500, items=200, days=1, visits_per_day=1)
    [day] = play(shop, "new_item", BanditSettings(policy="epsilon_greedy", epsilon=0.5, decay=1e9))
    pq.write_table(day.log(), tmp_path / "log.parquet")
    found, truth = evaluate_policy(tmp_path / "log.parquet", config=ROWS), day.chances.mean()
    for name, each in found.estimates.items():
        assert (each.low < truth < each.high) == (name != "replay")
    assert truth < found.logged.low


@pytest.mark.skipif(not DATA.name, reason="NEARLINE_DATA names no folder of real logs")
@pytest.mark.parametrize("name", ["random", "bts"])
def test_the_open_bandit_sample_gives_the_values_of_the_formulas(tmp_path, name):
    path = DATA / "obd" / name / "all.csv.gz"
    raw = pyarrow.csv.read_csv(path)
    click, item, position, propensity = (
        raw[each].to_numpy() for each in ("click", "item_id", "position", "propensity_score")
    )
    table = written(tmp_path, "item_id,position,probability\n49,1,1\n58,2,1\n61,3,1")
    fixed = item == np.array([49, 58, 61])[position - 1]
    for policy, options in (np.full(len(raw), 1 / 80), {}), (fixed, {"policy_file": table}):
        weight, found = policy / propensity, values(evaluate_policy(path, config=OBD, **options))
        assert found["replay"] == pytest.approx(np.average(click, weights=policy), rel=1e-12)
        assert found["ips"] == pytest.approx(np.mean(weight * click), rel=1e-12)
        assert found["snips"] == pytest.approx(np.average(click, weights=weight), rel=1e-12)
        assert found["dr"] == pytest.approx(found["snips"], rel=0.2)
