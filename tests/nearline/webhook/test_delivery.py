"""The webhook of a replay."""

import json
import signal

import pytest

import nearline
from tests.nearline.live.test_outages import records as records
from tests.nearline.processes import signalled_command
from tests.nearline.replays import rows, write_log
from tests.nearline.webhook.receivers import SECRET

CONFIG = '[trainer]\ndevice = "cpu"\n[alerts]\nwebhook = {}\nwebhook_wait = "{}"\n'


def write_config(folder, url, wait="1m"):
    (path := folder / "config.toml").write_text(CONFIG.format(json.dumps(url), wait))
    return path


def test_no_kill_and_no_outage_loses_an_alert_or_stores_the_url(
    records, receiver, tmp_path, command, caplog
):
    log, run = write_log(tmp_path / "log.jsonl", records), nearline.Run(tmp_path / "run")
    replay = ["replay", log, "--out", run.path]
    config = ["--config", write_config(tmp_path, receiver.url, wait="200ms")]
    # Killed as it is about to commit the alerts.
    assert signalled_command(replay + config, signal.SIGKILL, "os.rename", "draft") == -9
    assert any(run.path.glob("lake/alerts/*")) and not receiver.posts

    receiver.usual = 503
    done = command(*replay, *config)
    alerts = [" ".join(row) for row in rows(run, "SELECT id, state FROM alerts")]
    assert {"label_outage-1 open", "label_outage-1 resolved"} <= set(alerts)
    assert (done.status, f"undelivered to the webhook: {len(alerts)}" in caplog.text) == (0, True)

    # Killed once the receiver has the first, but before that is noted.
    receiver.usual = 200
    write_config(tmp_path, receiver.url)
    assert signalled_command(replay + config, signal.SIGKILL, "open", ".webhook.json.new") == -9
    # With no config, the run looks the URL up in the one that it was given.
    assert command(*replay).status == 0
    assert receiver.taken[0] == receiver.taken[1]
    assert sorted(receiver.told[1:]) == sorted(alerts)

    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert any("releases" in path.parts for path in files)
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    assert SECRET not in done.out + done.err + caplog.text + repr(nearline.load_config(config[1]))


@pytest.mark.parametrize(
    "url", [SECRET, f"ftp://localhost/{SECRET}", f"http://localhost:{SECRET}", f"http://[{SECRET}"]
)
def test_a_wrong_url_is_refused_and_not_quoted(url, tmp_path, command, monkeypatch, records):
    replay = ["replay", write_log(tmp_path / "log.jsonl", records[:1]), "--out", tmp_path / "run"]
    from_config = command(*replay, "--config", write_config(tmp_path, url))
    monkeypatch.setenv("NEARLINE_WEBHOOK", url)
    for status, _, err in (from_config, command(*replay)):
        assert (status, "must be a URL" in err, SECRET in err) == (1, True, False)
