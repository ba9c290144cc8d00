"""A comparison's statistics and its forms, on figures that are made up."""

import html.parser

import numpy as np
import pytest
from scipy import stats

from jaxreject import InputError, posthoc, workflows
from jaxreject.workflows._comparison import check_folder, comparison_of, write_files
from tests.helpers import read_csv

RISKS = {
    "base": [0.050, 0.061, 0.047, 0.056],
    "best": [0.041, 0.050, 0.039, 0.043],
    "near": [0.045, 0.048, 0.040, 0.045],
}


def made_up(figures, key="zero_one_c", costs=(0.1,), notes=()):
    rows = [
        {"method": name, "cost": cost, "seed": seed, key: value + (cost or 0.1) - 0.1}
        for name, values in figures.items()
        for seed, value in enumerate(values)
        for cost in costs
    ]
    return comparison_of(rows, posthoc.Goal(), notes, None)


def test_the_errors_and_the_tests_are_scipys():
    summary = made_up(RISKS, costs=(0.2, 0.1)).summary
    assert [(line["cost"], line["method"]) for line in summary] == [
        (cost, name) for cost in (0.1, 0.2) for name in RISKS
    ]
    for line in summary:
        own = RISKS[line["method"]]
        assert line["zero_one_c"] == pytest.approx(np.mean(own) + line["cost"] - 0.1)
        assert line["zero_one_c_se"] == pytest.approx(stats.sem(own))
        if line["method"] != "base":
            gaps = np.subtract(own, RISKS["base"])
            assert (line["difference"], line["difference_se"], line["p_value"]) == pytest.approx(
                (gaps.mean(), stats.sem(gaps), stats.ttest_rel(own, RISKS["base"]).pvalue)
            )
        if line["method"] != "best":
            against_best = stats.ttest_rel(own, RISKS["best"]).pvalue
            assert line["p_value_against_best"] == pytest.approx(against_best)


def bold(comparison):
    lines = (line.split(" | ") for line in comparison.markdown.splitlines() if "**" in line)
    return [cells[1 if comparison.rows[0]["cost"] else 0].strip("| ") for cells in lines]


def test_bold_are_the_best_and_those_that_cannot_be_told_from_it():
    assert bold(made_up(RISKS)) == ["best", "near"]
    assert bold(made_up(RISKS, "map_labels", [None])) == ["base"]  # Higher is better.
    assert bold(made_up({"a": [0.1, 0.3], "same": [0.1, 0.3], "worse": [0.2, 0.4]})) == [
        "a",
        "same",
    ]


def test_one_seed_gives_no_error_and_no_test():
    comparison = made_up({"a": [0.03], "b": [0.02]})
    line = comparison.summary[1]
    assert line["difference"] == pytest.approx(-0.01)
    assert (line["zero_one_c_se"], line["p_value"]) == (None, None)
    assert not bold(comparison)
    assert "no standard error" in comparison.latex


def test_a_figure_that_a_seed_lacks_is_the_mean_of_the_others():
    rows = [
        {"method": "a", "cost": 0.1, "seed": seed, "zero_one_c": 0.1, "accepted_error": error}
        for seed, error in enumerate([None, 0.2, 0.4])
    ]
    (line,) = comparison_of(rows, posthoc.Cost(0.1), (), None).summary
    assert (line["accepted_error"], line["accepted_error_se"]) == pytest.approx((0.3, 0.1))


def test_every_form_has_the_same_figures():
    comparison = made_up(RISKS, notes=["near, seed 2: it gave up."])
    assert "| 0.1 | base | 5.35 (0.31) |  |  |" in comparison.markdown
    assert "|  | near | **4.45 (0.17)** | -0.90 (0.18) | 0.016 |" in comparison.markdown
    assert r"(0.17)} & $-$0.90 (0.18) & 0.016 \\" in comparison.latex
    assert "(0.17)  -0.90 (0.18)  0.016" in str(comparison)
    assert all(
        "it gave up" in form for form in (comparison.markdown, comparison.latex, str(comparison))
    )
    assert comparison.frame["p_value"][2] == comparison.summary[2]["p_value"]


@pytest.mark.parametrize("costs", [(0.1,), (0.1, 0.2)])
def test_the_bars_of_the_differences_are_scipys_interval(costs):
    _, differences = made_up(RISKS, costs=costs).plot().axes
    ends = differences.containers[1].lines[2][0].get_segments()[0][:, int(len(costs) > 1)]
    interval = stats.ttest_rel(RISKS["best"], RISKS["base"]).confidence_interval()
    np.testing.assert_allclose(ends, 100 * np.array(interval))


ODD = ["=1+1", "_a_|b*c* <i>&amp;", r"$\bad{$ 5% [x](y)", "[two\nlines]"]


def test_names_stay_text_in_markdown():
    class Cells(html.parser.HTMLParser):
        def handle_data(self, data):
            texts.append(data)

    renderer, texts = pytest.importorskip("markdown_it").MarkdownIt().enable("table"), []
    Cells().feed(renderer.render(made_up(dict.fromkeys(ODD, (0.1, 0.2))).markdown))
    assert {name.replace("\n", " ") for name in ODD} <= set(texts)


@pytest.mark.extended
@pytest.mark.parametrize("costs", [(0.1,), (0.1, 0.2)])
def test_names_stay_text_in_the_files(costs, tmp_path):
    comparison = made_up(dict.fromkeys(ODD[::-1], (0.1, 0.2)), costs=costs)
    write_files(comparison, tmp_path)
    check_folder(tmp_path)  # It knows them all for its own.
    assert read_csv(tmp_path / "table.csv")["method"][:4] == [*ODD[:0:-1], "'=1+1"]
    assert r"\$\textbackslash{}bad\{\$ 5\% {[}x{]}(y)" in (tmp_path / "table.tex").read_text()
    figure = comparison.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")  # How a notebook shows it.
    texts = figure.legends[0].texts if figure.legends else figure.axes[0].get_yticklabels()
    assert [text.get_text() for text in texts] == ODD[::-1]


def rows_of(figures, key):
    return [
        {"method": name, "seed": seed, key: value, "log": "a.txt"}
        for name, values in figures.items()
        for seed, value in enumerate(values)
    ]


def test_rows_from_elsewhere_get_the_same_tests_and_know_which_way_is_better():
    rows = [row | {"cost": 0.1} for row in rows_of(RISKS, "zero_one_c")]
    ours = workflows.Comparison.from_rows(rows, figure="zero_one_c")
    assert all(
        a == pytest.approx(b) for a, b in zip(ours.summary, made_up(RISKS).summary, strict=True)
    )
    for key, keywords, best in (
        ("top_1 error", {}, 1),
        ("val_accuracy", {}, 0),
        ("reward", {"higher_is_better": True}, 0),
    ):
        table = workflows.Comparison.from_rows(rows_of(RISKS, key), figure=key, **keywords)
        assert [line["p_value_against_best"] for line in table.summary].index(1) == best
    assert table.summary[1]["p_value"] == pytest.approx(
        stats.ttest_rel(RISKS["best"], RISKS["base"]).pvalue
    )
    assert r"base & \textbf{0.05" in table.latex
    assert table.plot().axes[0].get_xlabel() == "reward"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[:-1], "'near' has 0 .* seed 3"),
        (lambda rows: rows + rows[:1], "'base' has 2 .* seed 0"),
        (lambda rows: [{"method": "a", "loss": 1}], "'seed'"),
        (lambda rows: [rows[0] | {"loss": "low"}], "'low'"),
        (lambda rows: [], "'method'"),
    ],
)
def test_rows_that_cannot_be_paired_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        workflows.Comparison.from_rows(change(rows_of(RISKS, "loss")), figure="loss")
