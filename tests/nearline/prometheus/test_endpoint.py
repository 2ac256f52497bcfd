import socket
import subprocess
import sys

import pytest

from nearline.prometheus.endpoint import exporting
from nearline.prometheus.roles import RolesCollector
from stream.kafka.local import HOST, free_port
from tests.nearline.prometheus.scrapes import ROOT, scrape, total


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("NEARLINE_TOKEN", raising=False)


def test_a_token_guards_the_metrics_and_with_none_the_host_does(tmp_path):
    (token := tmp_path / "token").write_text("right\n")
    with exporting(RolesCollector("ingest"), HOST, port := free_port(), token):
        replies = [scrape(f"{HOST}:{port}", given) for given in (None, "wrong", "right")]
    assert [reply.status_code for reply in replies] == [401, 401, 200]
    assert total(replies[-1].text, "process_cpu_seconds_total", role="ingest", worker="0") > 0
    with exporting(RolesCollector("ingest"), HOST, port, None):
        assert scrape(f"{HOST}:{port}").status_code == 200
        assert scrape(f"{HOST}:{port}", Host="shop.example").status_code == 403


def test_an_open_address_or_a_taken_port_is_refused_before_anything_is_made(command, tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        run = ["run", "--brokers", f"{HOST}:{port}", "--out", tmp_path / "run"]
        for options, told in [
            ([port, "--metrics-host", "0.0.0.0"], "needs a token"),
            ([port], "another --metrics-port"),
            ([70_000], "from 0 to 65535"),
        ]:
            status, _, err = command(*run, "--metrics-port", *options)
            assert (status, told in err) == (1, True), err
    assert not (tmp_path / "run").exists()


def test_only_the_trainer_loads_torch():
    names = ["live.running", "live.child", "live.ingest", "live.features", "prometheus.endpoint"]
    modules = ", ".join(f"nearline.{name}" for name in [*names, "webhook.courier"])
    check = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)
