"""The settings for fine-tuning a ResNet-18 on photographs, and BCE, ASY and SPA with them.

python -m experiments.fine_tuning (search | losses) [--data-dir DIR]
"""

import itertools
import pathlib
import tempfile
from collections.abc import Iterable
from typing import Any

import click

from experiments.photographs import LOSSES, SETS, figures_of, three_readings
from experiments.report.figures import matching
from experiments.runner.grid import keywords_text
from experiments.runner.results import RESULTS, Results, Row
from jaxreject import data, workflows
from jaxreject.cli import explaining_failures, keep_freed_memory

Setting = dict[str, Any]

TABLE, WEIGHTS, SEEDS = "fine_tuning", "timm/resnet18.a1_in1k", (0, 1)
SEARCHED = {"dataset": "voc100", "method": "spa"}
_SIDE, _EPOCHS = 128, 20  # At 224 pixels each run takes three times as long.
# A quarter each to test and to validate, and whole batches to train on.
_SHARES = {"test_share": 0.26, "validation_share": 0.35}
_MODEL_OPTIONS = ("backbone_rate", "feature_norm")
_RESIZING = {"interpolation": "bilinear"}  # New rows must compare with those in the table.
_FOLDER = click.Path(file_okay=False, path_type=pathlib.Path)

VARIED = ("learning_rate", "backbone_rate", "batch_size", "feature_norm")
HEAD_ONLY: Setting = {"head_only": True}
SEARCH: list[Setting] = [
    dict(zip(VARIED, row, strict=True))
    for row in (
        (0.003, 0.1, 32, True),
        (0.003, 0.1, 8, True),
        (0.01, 0.03, 8, True),
        (0.01, 0.03, 8, False),
        (0.01, 0.01, 32, True),
        (0.01, 0.01, 32, False),
        (0.01, 0, 32, False),
    )
]


def measure(folder: pathlib.Path, method: str, setting: Setting, seed: int) -> Row:
    """Trains as the command does, and scores the test images."""
    read = data.ReadOptions(image_size=_SIDE)
    config = workflows.TrainConfig(
        folder,
        read=read,
        method=method,
        pretrained=WEIGHTS,
        model_options=_RESIZING | {k: setting[k] for k in _MODEL_OPTIONS if k in setting},
        epochs=None if setting == HEAD_ONLY else _EPOCHS,
        seed=seed,
        **_SHARES,
        **{name: value for name, value in setting.items() if name not in _MODEL_OPTIONS},
    )
    test = data.split(data.load(folder, options=read), **_SHARES, seed=seed).test
    with tempfile.TemporaryDirectory() as scratch:
        run = workflows.train(config, pathlib.Path(scratch) / "run")
    readings = three_readings(run.rule, run.logits(test))
    least_risk = min(epoch["validation_risk"] for epoch in run.metrics["history"])
    return {"validation_map": f"{1 - least_risk:.6g}"} | figures_of(readings, test)


def rows_of(results: Results, setting: Setting, **wanted: str) -> list[Row]:
    return matching(results.rows(TABLE), options=keywords_text(setting), **wanted)


def chosen(results: Results) -> Setting:
    """The searched setting with the highest mean mAP on the validation images."""

    def total(setting: Setting) -> float:
        return sum(float(row["validation_map"]) for row in rows_of(results, setting, **SEARCHED))

    return max(SEARCH, key=total)


def _complete(
    results: Results, data_dir: pathlib.Path, cells: Iterable[tuple[str, str, Setting]]
) -> None:
    for (dataset, method, setting), seed in itertools.product(cells, SEEDS):
        key = {"dataset": dataset, "method": method, "seed": str(seed)}
        if not rows_of(results, setting, **key):
            row = key | {"options": keywords_text(setting)}
            row |= measure(data_dir / dataset, method, setting, seed)
            results.record(TABLE, [row])
            click.echo(keywords_text(row))


@click.command(context_settings={"show_default": True})
@click.argument("stage", type=click.Choice(["search", "losses"]))
@click.option("--data-dir", type=_FOLDER, default="data", help="It has voc100 and tiny_coco.")
@click.option("--results", type=_FOLDER, default=RESULTS, show_default="experiments/results")
def main(stage: str, data_dir: pathlib.Path, results: pathlib.Path) -> None:
    """Add what fine_tuning.csv lacks. `losses` finishes the search first."""
    keep_freed_memory()
    files, (dataset, method) = Results(results), SEARCHED.values()
    with explaining_failures():
        _complete(files, data_dir, [(dataset, method, each) for each in (HEAD_ONLY, *SEARCH)])
        if stage == "losses":
            _complete(files, data_dir, itertools.product(SETS, LOSSES, [chosen(files)]))


if __name__ == "__main__":
    main()
