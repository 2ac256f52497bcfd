"""The users' state after a replay. tests/nearline/live/test_following.py has it on Kafka."""

import shutil

import pytest

from nearline.serving.users import Users
from stream.errors import RunError
from tests.nearline.replays import DAY, SECOND, START, config, event
from tests.nearline.served import assert_serves, update
from trainers.checkpoints import Checkpoints


def after(record):
    """The first microsecond at which an impression sees it."""
    return (record["ts"] + 5 * SECOND) * 1000 + 1


def test_it_sees_all_of_a_log_and_then_a_later_one(shop_records, shop_run, learn):
    half = shop_records[: len(shop_records) // 2]
    run = learn(half)
    users = Users(run.path)
    assert users.clock == after(half[-1])
    assert_serves(users, run, half)
    assert not update(users)

    learn(shop_records[len(half) :])
    apply = users.poll()
    assert users.clock == after(half[-1])
    apply()
    assert users.clock == after(shop_records[-1])
    assert_serves(users, shop_run, shop_records)


def test_closing_the_windows_leaves_the_clock(shop_records, learn):
    run = learn(shop_records[:500], close=True)
    users = Users(run.path)
    assert users.clock == after(shop_records[499])
    assert_serves(users, run, shop_records)


def test_a_record_with_a_wrong_date_does_not_make_it_forget_everyone(shop_records, learn):
    log = shop_records[:500]
    run = learn([*log, event("impression", log[-1]["ts"] - START + 200 * DAY)])
    users = Users(run.path)
    assert users.clock == after(log[-1])
    assert_serves(users, run, log)


def test_it_keeps_its_state_when_a_checkpoint_is_unreadable(shop_records, learn, tmp_path):
    users = Users(learn(shop_records[:500]).path)
    run = learn(shop_records[500:600])
    (Checkpoints(run.path).folder(run.manifest().number) / "arrays.safetensors").write_text("torn")
    assert not update(users)
    assert "cannot be read" in users.trouble
    assert_serves(users, learn(shop_records[:500], out="same"), shop_records)


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(RunError, match="not a run"):
        Users(tmp_path)


def test_it_keeps_its_state_when_the_run_is_made_anew_with_other_features(shop_records, learn):
    run = learn(shop_records[:500])
    users = Users(run.path)
    shutil.rmtree(run.path)
    learn(shop_records[:300], settings=config(features={}))
    assert not update(users)
    assert "made anew" in users.trouble
    assert users.clock == after(shop_records[499])
