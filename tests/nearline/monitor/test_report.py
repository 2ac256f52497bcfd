import pytest

from nearline.monitor import report
from nearline.ownership import make_folder


def test_the_command_prints_where_the_report_is(command, tmp_path):
    make_folder(run := tmp_path / "run")
    assert command("report", run) == (0, f"{run / 'report.html'}\n", "")
    assert "<p>The run has no checkpoint yet.</p>" in (run / "report.html").read_text()
    other = tmp_path / "new" / "other.html"
    assert command("report", run, "--out", other).out == f"{other}\n"
    assert list(other.parent.iterdir()) == [other]


def test_a_folder_that_is_no_run_or_is_given_as_the_file_is_refused(command, shop_run, tmp_path):
    assert "is not a run" in command("report", tmp_path / "missing").err
    assert "is not a run" in command("report", tmp_path).err
    assert "is not a file" in command("report", shop_run.path, "--out", tmp_path).err
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    refusal = command("report", shop_run.path, "--out", out := tmp_path / "file" / "a.html").err
    assert f"cannot write {out}" in refusal and "--out" in refusal


def test_a_report_that_fails_leaves_the_last_one_whole(tmp_path, monkeypatch):
    make_folder(tmp_path)
    path = report.write_report(tmp_path)
    before = path.read_bytes(), set(tmp_path.iterdir())
    monkeypatch.setattr(report, "offline_page", lambda *_: "cannot be written: \ud800")
    with pytest.raises(UnicodeError):
        report.write_report(tmp_path)
    assert (path.read_bytes(), set(tmp_path.iterdir())) == before
