import pytest

from experiments import coco_asl


@pytest.mark.extended
def test_the_manual_has_the_figures_that_need_no_fit(public_data, capsys, tmp_path, request):
    figure = tmp_path / "diagrams.png"
    coco_asl.main(["--data-dir", str(public_data), "--splits", "1", "--figure", str(figure)])
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines() if " / " in line]
    manual = (request.config.rootpath / "docs/results.md").read_text()
    for row in rows[:3]:
        ace, _floor = row[1 + coco_asl.HEADER.index("ACE")].split("/")
        assert f" {float(ace):.1f}%" in manual
    assert figure.stat().st_size
