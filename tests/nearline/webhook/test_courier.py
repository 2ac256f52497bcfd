"""Delivery from a run that holds nothing but alerts."""

import logging
import ssl
import time
from copy import deepcopy
from email.utils import formatdate

import pytest
import trustme
from prometheus_client import generate_latest

from nearline.config import Config
from nearline.prometheus.collector import RunCollector
from nearline.webhook import receiver as posting
from nearline.webhook.delivery import delivering
from stream.duration import DAY, HOUR, MILLISECOND, MINUTE, Duration
from stream.errors import RunError
from tests.nearline.live.stacks import eventually
from tests.nearline.prometheus.scrapes import total
from tests.nearline.webhook.receivers import HANG, HANG_UP, SECRET, Receiver
from trainers import upkeep
from trainers.checkpoints import Checkpoints, Manifest
from trainers.lake import Lake
from trainers.monitoring.alerts import Alerts
from trainers.monitoring.settings import AlertSettings


class AlertRun:
    def __init__(self, path, receiver):
        self.path, self._url, self._manifest = path, receiver.url, Manifest({})
        self._lake = Lake(Config().layout)
        self.alerts = Alerts(self._lake)
        self._lake.begin(path / "lake", "0")

    def commit(self, clock=0, tail=lambda alerts: None):
        manifest, ahead = self._manifest, Alerts(self._lake)
        manifest.number, manifest.clock = manifest.number + 1, clock
        for table, path in self._sealed().items():
            manifest.lake.setdefault(table, []).append(path)
        upkeep.merge_small_parts(self.path, manifest)
        self._lake.begin(self.path / "lake", f"{manifest.number}-tail")
        ahead.load_state_dict(deepcopy(self.alerts.state_dict()))
        tail(ahead)
        manifest.tail = self._sealed()
        manifest.trainer = {"alerts": list(ahead.opened.values()), "models": {}}
        Checkpoints(self.path).commit(Checkpoints(self.path).draft(), manifest, keep=2)
        self._lake.begin(self.path / "lake", str(manifest.number))

    def _sealed(self):
        return {name: str(path.relative_to(self.path)) for name, path in self._lake.seal().items()}

    def command(self, on=True, wait=MINUTE):
        settings = AlertSettings(self._url if on else None, webhook_wait=Duration(wait))
        return delivering(self.path, settings)

    def figure(self, name, **labels):
        return total(generate_latest(RunCollector(self.path)).decode(), name, **labels)


@pytest.fixture
def run(tmp_path, receiver):
    (tmp_path / "shop").mkdir()
    return AlertRun(tmp_path / "shop", receiver)


def test_committed_rows_are_posted_once_and_in_order_as_the_run_goes_on(run, receiver):
    with run.command():
        run.alerts.open(2 * HOUR, "lag", "behind", since=HOUR)
        run.alerts.note(HOUR, "rolled_back", "put back")
        run.commit()
        run.alerts.resolve(3 * HOUR, "lag", "caught up")
        eventually(lambda: len(receiver.taken) == 2)
        assert run.figure("nearline_alerts_open", kind="lag") == 1
        # Enough checkpoints for the lake's parts to be merged.
        for number in range(12):
            run.alerts.note((4 + number) * HOUR, "other", "")
            run.commit()
        run.alerts.note(DAY, "never_committed", "")
    with run.command():
        pass
    others = [f"other-{number} notice" for number in range(1, 13)]
    assert receiver.told == ["rolled_back-1 notice", "lag-1 open", "lag-1 resolved", *others]
    _, _, headers, body = receiver.posts[1]
    assert body == {
        **{"text": "[shop] lag-1 open: behind", "mrkdwn": False, "run": "shop", "id": "lag-1"},
        **{"state": "open", "kind": "lag", "subject": "", "detail": "behind"},
        **{"ts": "1970-01-01T02:00:00Z", "since": "1970-01-01T01:00:00Z"},
        "idempotency_key": headers["Idempotency-Key"],
    }
    assert headers["Content-Type"] == "application/json"
    assert [run.figure(f"nearline_alerts_{n}", kind="lag") for n in ("open", "total")] == [0, 1]


def test_failures_are_retried_and_a_refusal_or_redirect_blocks_nothing(
    run, receiver, caplog, monkeypatch
):
    monkeypatch.setattr(posting, "_TIMEOUT", 1)
    caplog.set_level(logging.DEBUG)
    slow_down, moved = (429, {"Retry-After": "1"}), (307, {"Location": f"{receiver.url}/moved"})
    receiver.replies = [500, HANG_UP, HANG, (503, {"Retry-After": "?"}), slow_down, 200, 404, moved]
    with run.command():
        for number in range(4):
            run.alerts.note(number, "n", "")
        run.commit()
    assert receiver.told == ["n-1 notice", "n-4 notice"]
    times, paths, _, bodies = zip(*receiver.posts, strict=True)
    assert (len(paths), len(set(paths)), bodies[:6]) == (9, 1, bodies[:1] * 6)
    assert times[5] - times[4] >= 1
    for outcome, count in (("delivered", 2), ("refused", 2), ("failed", 5)):
        assert run.figure("nearline_webhook_posts_total", outcome=outcome) == count
    assert "refused n-2 notice for good (status 404)" in caplog.text
    assert SECRET not in caplog.text and "127.0.0.1" not in caplog.text


@pytest.mark.usefixtures("receiver")
def test_nothing_is_posted_until_the_certificate_is_trusted(tmp_path, monkeypatch, caplog):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Receiver(tls) as secure:
        run = AlertRun(tmp_path, secure)
        with run.command(wait=0):
            run.alerts.note(0, "n", "")
            run.commit()
            eventually(lambda: "certificate is not trusted" in caplog.text)
        assert not secure.posts
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with run.command():
            pass
    assert secure.told == ["n-1 notice"]


def test_retry_after_may_be_a_date():
    assert posting._seconds(formatdate(time.time() + 600, usegmt=True)) == pytest.approx(
        600, abs=60
    )


@pytest.mark.parametrize("trouble", [503, (429, {"Retry-After": "9" * 400})], ids=["down", "busy"])
def test_what_is_undelivered_is_told_and_the_next_command_posts_it(run, receiver, caplog, trouble):
    receiver.usual = trouble
    with run.command(wait=200 * MILLISECOND):
        run.alerts.open(0, "lag", "")
        run.alerts.resolve(1, "lag", "")
        run.commit()
        eventually(lambda: receiver.posts)
    assert "undelivered to the webhook: 2 (lag-1 open, lag-1 resolved)" in caplog.text
    assert run.figure("nearline_webhook_pending_alerts") == 2
    receiver.usual = 200
    with run.command():
        pass
    assert receiver.told == ["lag-1 open", "lag-1 resolved"]
    assert run.figure("nearline_webhook_pending_alerts") == 0


def test_turning_it_on_posts_what_is_open_or_owed_and_no_history(run, receiver):
    def history(at):
        run.alerts.open(at, "old", "")
        run.alerts.resolve(at + 1, "old", "")
        run.alerts.note(at + 2, "news", "")

    with run.command(on=False):
        history(0)
        run.alerts.open(5, "lag", "")
        run.commit()
    assert not list(run.path.glob("webhook*"))
    with run.command():
        pass
    assert receiver.told == ["lag-1 open"]

    receiver.usual = 503
    with run.command(wait=0):
        run.alerts.note(10, "owed", "")
        run.commit()
    with run.command(on=False):
        history(20)
        run.alerts.resolve(30, "lag", "")
        run.commit()
    receiver.usual = 200
    with run.command():
        pass
    assert receiver.told == ["lag-1 open", "owed-1 notice", "lag-1 resolved"]


def test_a_row_of_the_tail_is_not_posted_again_when_it_comes_for_good(run, receiver):
    with run.command():
        run.commit(0, tail=lambda ahead: ahead.open(5, "lag", "first"))
    assert receiver.told == ["lag-1 open"]
    with run.command():
        run.commit(1)
    with run.command():
        run.alerts.open(HOUR, "lag", "again")
        run.alerts.resolve(3 * DAY, "lag", "")
        run.commit(3 * DAY)
    assert receiver.told == ["lag-1 open", "lag-1 resolved"]


def test_a_row_of_the_tail_that_never_comes_is_taken_back_and_its_id_is_free(run, receiver):
    def tail(ahead):
        ahead.resolve(5, "loss", "")
        ahead.open(6, "lag", "")
        ahead.note(7, "held", "")

    with run.command():
        run.alerts.open(0, "loss", "no clicks")
        run.commit(0, tail)
    receiver.taken.clear()
    for _ in range(2):
        with run.command():
            run.alerts.open(3 * DAY, "lag", "for real")
            run.commit(3 * DAY)
    assert receiver.told == ["loss-1 open", "lag-1 resolved", "lag-1 open"]
    details = [each["detail"].partition(":")[0] for each in receiver.taken]
    assert details == ["still open", "withdrawn", "for real"]
    assert len({body["idempotency_key"] for *_, body in receiver.posts}) == 7


def test_a_damaged_outbox_is_refused_at_the_start_but_breaks_no_training(run, receiver, caplog):
    with run.command(wait=200 * MILLISECOND):
        (run.path / "webhook.json").write_text("{")
        run.alerts.note(0, "n", "")
        run.commit()
        eventually(lambda: "cannot use the run's folder" in caplog.text)
    with pytest.raises(RunError, match="Move it away"), run.command():
        pass
    assert not receiver.posts
