"""The tables of pretrained networks on photographs."""

from experiments import fine_tuning
from experiments.photographs import LOSSES, SETS
from experiments.report.figures import READINGS, by_seed, markdown, matching, mean, summary
from experiments.runner.results import Results, Row

_LOSSES_HEADER = ["data", "loss", "mAP@y", "ECE", "Brier score"]
_COLUMNS = (
    ["map_labels"],
    *([f"{name}_{reading}" for reading in READINGS] for name in ("ece", "brier")),
)


def _means(rows: list[Row]) -> list[str]:
    def text(column: str) -> str:
        return f"{100 * sum(float(row[column]) for row in rows) / len(rows):.1f}"

    return [" / ".join(map(text, group)) for group in _COLUMNS]


def heads(results: Results) -> str:
    rows = matching(results.rows("photographs"), options="learning_rate=chosen")
    lines = [[row["dataset"], f"`{row['method']}`", *_means([row])] for row in rows]
    return markdown(_LOSSES_HEADER, lines)


def search(results: Results) -> str:
    lines, best = [], fine_tuning.chosen(results)
    for setting in (*fine_tuning.SEARCH, fine_tuning.HEAD_ONLY):
        rows = fine_tuning.rows_of(results, setting, **fine_tuning.SEARCHED)
        validation, test = (by_seed(rows, name) for name in ("validation_map", "map_labels"))
        words = [str(setting.get(name, "")) for name in fine_tuning.VARIED]
        if setting == fine_tuning.HEAD_ONLY:
            words[0] = "`--head-only`"
        score = f"**{mean(validation):.1f}**" if setting == best else f"{mean(validation):.1f}"
        lines.append([*words, score, summary(test, 1)])
    names = (f"`{name}`" for name in fine_tuning.VARIED)
    return markdown([*names, "validation mAP@y", "test mAP@y"], lines)


def fine_tuned(results: Results) -> str:
    best = fine_tuning.chosen(results)
    lines = [
        [dataset, f"`{method}`", *_means(rows)]
        for dataset in sorted(SETS)
        for method in sorted(LOSSES)
        if (rows := fine_tuning.rows_of(results, best, dataset=dataset, method=method))
    ]
    return markdown(_LOSSES_HEADER, lines)
