"""Tables on a terminal of 80 columns."""

from jaxreject import reports
from jaxreject._tasks import Table


def test_no_heading_or_name_is_cut_off(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    counts = ["examples", "found", "missed", "abstained", "false alarms", "precision", "recall"]
    reports.print_parts([Table("By class", ["class", *counts], [["Q" * 30, *["1,234"] * 7]])])
    shown = capsys.readouterr().out
    assert set(" ".join(counts).split()) <= set(shown.split())
    assert shown.count("Q") == 30
