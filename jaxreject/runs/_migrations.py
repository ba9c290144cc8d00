"""Runs of earlier formats, as today's. They change in memory only, and never on the disk."""

from typing import Any

from jaxreject.runs._folder import Record

# What the names of methods meant in format 1, whatever they come to mean.
_MULTILABEL = ("spa", "asy", "focal", "bce")
_WITH_REJECT_OUTPUT = ("gce", "sigmoid", "defer")
# How pictures reached pretrained weights before runs stored it.
_STRETCHED = {"interpolation": "bilinear", "crop_pct": None}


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
    return record | {"version": 2, "request": None, "config": config, "problem": problem}


def current_config(record: Record) -> Record:
    record = _from_version_1(record) if record["version"] == 1 else record
    config = {"folds": 1} | record["config"]
    if config["pretrained"] is not None:
        config["model_options"] = _STRETCHED | config["model_options"]
    return record | {"config": config, "problem": {"by_units": False} | record["problem"]}


def current_metrics(metrics: dict[str, Any], config: Record) -> dict[str, Any]:
    problem = config["problem"]
    split = {} if problem["by_units"] else {"split": "stratified"}
    return {name: problem[name] for name in ("task", "goal")} | split | metrics
