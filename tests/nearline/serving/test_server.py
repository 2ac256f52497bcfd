import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from nearline.serving import server
from nearline.serving.access import VARIABLE

ROOT = Path(__file__).parents[3]
TOKEN = "open-sesame"


@pytest.fixture
def refusal(command, monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setattr(server, "answer", lambda *_: pytest.fail("it started"))

    def refusal(*arguments):
        finished = command("serve", "--port", 0, *arguments)
        assert finished.status == 1
        return finished.err

    return refusal


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_an_address_other_than_loopback_needs_a_token(refusal, shop_run, host):
    assert f"needs a token: set {VARIABLE}" in refusal(shop_run.path, "--host", host)


def test_a_port_that_is_taken_or_is_none_is_named(refusal, shop_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in refusal(shop_run.path, "--port", port)
    assert "from 0 to 65535" in refusal(shop_run.path, "--port", 70_000)


def test_a_folder_that_is_no_run_is_refused_and_left_alone(refusal, tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        assert f"{folder} is not a run" in refusal(folder)
    assert not list(tmp_path.iterdir())


def test_a_wrong_config_or_token_file_is_named(refusal, shop_run, tmp_path):
    file = tmp_path / "serving.toml"
    assert str(file) in refusal(shop_run.path, "--token-file", file)
    file.write_text("[serving]\nblend = { stya = 1 }")
    assert "did you mean 'stay'" in refusal(shop_run.path, "--config", file)


def test_the_command_serves_as_soon_as_it_listens_and_sigterm_ends_it(shop_run, tmp_path):
    (tmp_path / "serving.toml").write_text("[serving]\nblend = { stay = 2 }")
    options = [shop_run.path, "--port", "0", "--config", tmp_path / "serving.toml"]
    with subprocess.Popen(
        [sys.executable, "-m", "nearline", "serve", *options],
        cwd=ROOT,
        env=os.environ | {VARIABLE: TOKEN},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            with httpx.Client(base_url=address[0], timeout=120, trust_env=False) as client:
                request, key = {"items": ["i1"]}, {"Authorization": f"Bearer {TOKEN}"}
                [item] = client.post("/rank", json=request, headers=key).json()["items"]
                assert item["score"] == 2 * item["p"]["stay"]
                assert client.post("/rank", json=request).status_code == 401
                process.send_signal(signal.SIGTERM)
                said += process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 0
    assert said.endswith("stopped\n") and TOKEN not in said and "Traceback" not in said
