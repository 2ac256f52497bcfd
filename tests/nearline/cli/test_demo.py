import re
from dataclasses import replace

import nearline

LIGHT = """
[trainer]
tick = "6h"
[models.main]
weighting = "fixed"
interest = "none"
expert_layers = [8]
"""


def test_the_demo_catches_its_drift_and_writes_the_report(command, monkeypatch, tmp_path):
    """On a shop a tenth of the size, with a larger drift and a lighter model."""
    simulate = nearline.simulate

    def smaller(folder, shop):
        files = simulate(folder, replace(shop, users=200, items=50, drift_size=5))
        files.config.write_text(files.config.read_text() + LIGHT)
        return files

    monkeypatch.setattr(nearline, "simulate", smaller)
    status, out, _ = command("demo", "--out", tmp_path)
    assert status == 0 and "segment=students" in out
    assert re.search(r"The alert stage_drift-1, above, caught the drift in \d+ hours", out)
    assert str(tmp_path / "report.html") in out
    assert "segment=students" in (tmp_path / "report.html").read_text()
