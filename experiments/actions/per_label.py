"""What it costs to abstain on single labels by the sigmoid of an SPA or ASY score."""

import pathlib
from collections.abc import Iterator

from experiments.runner import sources
from experiments.runner.results import Row
from jaxreject import data, decisions, metrics, posthoc, workflows

SEEDS, COSTS = 3, (0.05, 0.1, 0.2)


def _rows(run: workflows.Run, test: data.Dataset, **key: str) -> Iterator[Row]:
    readings = posthoc.as_rule(run.rule).readings(run.logits(test))
    readings.setdefault("held_out_fit", readings["link"])
    truths = test.positives().astype(int)
    for cost in COSTS:
        row = {**key, "cost": f"{cost:g}"}
        for name, p in readings.items():
            decided = decisions.per_label(p, cost=cost)
            row[f"risk_{name}"] = f"{metrics.zero_one_c(decided, truths, cost=cost):.6g}"
            row[f"rejected_{name}"] = f"{metrics.rejection_rate(decided):.6g}"
        never = decisions.per_label(readings["held_out_fit"], cost=1.0)
        yield row | {"risk_never_abstaining": f"{metrics.zero_one_c(never, truths, cost=0):.6g}"}


def text_sets(data_dir: pathlib.Path, runs: pathlib.Path) -> Iterator[list[Row]]:
    """The default model of each loss, on each set's own test file."""
    for seed in range(SEEDS):
        for dataset in ("bibtex", "goemotions"):
            location = sources.locate(dataset, data_dir)
            test = location.load().test
            for method in ("spa", "asy"):
                config = workflows.TrainConfig(**location._asdict(), method=method, seed=seed)
                run = workflows.train(config, runs / dataset / f"{method},seed={seed}")
                yield list(_rows(run, test, dataset=dataset, method=method, seed=str(seed)))
