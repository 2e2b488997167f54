import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_report_sets_ours_against_the_fastest_form_that_agrees(tmp_path):
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--cases",
        "proposed2-infer-b1",
        "--forms",
        "eager",
        "--device",
        "cpu",
    ]
    subprocess.run([*command, "--json", tmp_path / "report.json"], cwd=Path(__file__).parent.parent, check=True)
    (row,) = json.loads((tmp_path / "report.json").read_text())
    assert (row["case"], row["device"], row["peer"]) == ("proposed2-infer-b1", "cpu", "eager")
    assert row["ratio"] == pytest.approx(row["peer_ms"] / row["ours_ms"])
    assert row["forms"]["eager"]["error"] < 1e-4
