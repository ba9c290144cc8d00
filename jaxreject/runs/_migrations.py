"""What earlier releases stored, as today's. It changes in memory only, and never on the disk."""

from typing import Any

from jaxreject.runs._arrays import Arrays

Record = dict[str, Any]

# What the names of methods meant in format 1, whatever they come to mean.
_MULTILABEL = ("spa", "asy", "focal", "bce")
_WITH_REJECT_OUTPUT = ("gce", "sigmoid", "defer")
# How pictures reached pretrained weights before runs stored it.
_STRETCHED = {"interpolation": "bilinear", "crop_pct": None}
# The options that give these methods as they were before they had a warm-up.
NO_WARM_UP: dict[str | None, Record] = {
    "gce": {"gamma": 0.7},
    "sigmoid": {"ce_share": 0.0},
    "cs": {"ce_share": 0.0},
}


def _from_version_1(record: Record) -> Record:
    """It did not keep the request, and left the problem to be told from the method's name."""
    config = record["config"]
    is_multilabel = config["method"] in _MULTILABEL
    problem = {
        "task": "labels" if is_multilabel else "classes",
        "goal": "none" if is_multilabel else "cost" if config["max_risk"] is None else "risk",
        "reject_outputs": int(config["method"] in _WITH_REJECT_OUTPUT),
        "normalize_outputs": config["method"] == "cs",
    }
    if config["model"] is None:  # The MLP's options were noted beside a user's own module too.
        config = config | {"model_options": {}}
    return record | {"request": None, "config": config, "problem": problem}


def _from_version_2(record: Record) -> Record:
    """It split by rows and took each column as it came. A resumed run must do so again."""
    config = {"folds": 1} | record["config"]
    config["method_options"] = NO_WARM_UP.get(config["method"], {}) | config["method_options"]
    if config["pretrained"] is not None:
        config["model_options"] = _STRETCHED | config["model_options"]
    problem, source = record["problem"] | {"by_units": False}, record["source"]
    return record | {"config": config, "problem": problem, "source": source | {"rescaled": False}}


def current_config(record: Record) -> Record:
    """A run's `config.json`. Its `version` stays that of the file."""
    if record["version"] < 2:
        record = _from_version_1(record)
    return _from_version_2(record) if record["version"] < 3 else record


def current_metrics(metrics: Record, config: Record) -> Record:
    problem = config["problem"]
    split = {} if problem["by_units"] else {"split": "stratified"}
    return {name: problem[name] for name in ("task", "goal")} | split | metrics


def current_checkpoint(arrays: Arrays) -> Arrays:
    """One model and a stack each had a layout of their own."""
    if "kept_epoch" in arrays:  # One model's history had no axis of trials.
        renamed = {"kept_epoch": "kept_epochs", "kept_variables": "kept"}
        parts = {name: name.partition(".") for name in arrays}
        arrays = {renamed.get(a, a) + dot + b: arrays[name] for name, (a, dot, b) in parts.items()}
        arrays |= {name: arrays[name][None] for name in arrays.keys() & {"epochs", "kept_epochs"}}
    if "epochs" not in arrays:  # A stack kept its first weights until an epoch had ended.
        arrays = {name: array for name, array in arrays.items() if not name.startswith("kept.")}
    if "loss_sum" in arrays and arrays["loss_sum"].shape == (1,):  # A stack of one had its axis.
        shared = ("state.step", "epochs", "kept_epochs", "seconds")
        arrays = {name: a if name in shared else a[0, ...] for name, a in arrays.items()}
    return arrays
