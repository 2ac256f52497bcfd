import shutil
import signal

import httpx
import pytest

from nearline.monitor import server
from nearline.serving.access import VARIABLE
from tests.nearline.monitor.browsing import monitor
from tests.nearline.monitor.hostile import SENTENCE

TOKEN = "open-sesame"
GUARDED = ("/", "/data", "/user?id=__proto__", "/user", "/metrics")


def statuses(client, routes=GUARDED, **headers):
    return {client.get(route, headers=headers).status_code for route in routes}


def test_a_token_guards_all_but_the_probe_and_the_charts_library(served, hostile_run):
    with served(hostile_run.path, TOKEN) as client:
        for wrong in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
            assert statuses(client, Authorization=wrong) == {401}
        refusal = client.get("/", params={"token": TOKEN})
        assert (refusal.status_code, refusal.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert "frame-ancestors 'none'" in refusal.headers["Content-Security-Policy"]
        assert "Clicks fell" not in refusal.text
        assert statuses(client, ["/healthz", "/plotly.min.js"]) == {200}
        assert statuses(client, ["/docs", "/openapi.json"]) == {404}
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert statuses(client, Host="monitor.example") == {200, 422}
        assert SENTENCE in [row["detail"] for row in client.get("/data").json()["verdict"]["open"]]
        assert 'kind="stage_drift"' in client.get("/metrics").text


def test_with_no_token_a_web_page_from_elsewhere_is_refused(served, shop_run):
    with served(shop_run.path) as client:
        assert statuses(client, Host="rebound.example") == {403}
        assert statuses(client, Origin="https://page.example") == {403}


def test_a_damaged_run_gets_a_reason_and_the_server_goes_on(served, shop_run, tmp_path):
    run = shutil.copytree(shop_run.path, tmp_path / "run")
    with served(run) as client:
        (run / "lake").rename(tmp_path / "lake")
        reply = client.get("/data")
        assert reply.status_code == 503
        assert "parquet" in reply.json()["detail"]
        (tmp_path / "lake").rename(run / "lake")
        assert client.get("/data").is_success


def test_the_command_refuses_what_it_cannot_do(command, shop_run, tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setattr(server, "answer", lambda *_: pytest.fail("it started"))
    for arguments, reason in [
        ([shop_run.path, "--host", "0.0.0.0"], "needs a token"),
        ([tmp_path], "is not a run"),
        ([tmp_path / "missing"], "is not a run"),
    ]:
        finished = command("monitor", "--port", 0, *arguments)
        assert finished.status == 1
        assert reason in finished.err


def test_the_command_serves_without_torch_until_it_is_stopped(shop_run, tmp_path):
    token = tmp_path / "token"
    token.write_text(TOKEN)
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    with (
        monitor(shop_run.path, "--token-file", token, imports=tmp_path) as (address, process),
        httpx.Client(base_url=address, timeout=120, trust_env=False) as client,
    ):
        assert statuses(client) == {401}
        assert statuses(client, Authorization=f"Bearer {TOKEN}") == {200, 422}
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
