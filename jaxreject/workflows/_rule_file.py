"""A rule's file, and later scores read as those that it was fitted on were."""

import dataclasses
import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxreject import data, posthoc
from jaxreject._errors import InputError
from jaxreject.workflows._scores import Form


def overridden(stored: data.ReadOptions, given: data.ReadOptions | None) -> data.ReadOptions:
    changes = {name: value for name, value in vars(given).items() if value} if given else {}
    return dataclasses.replace(stored, **changes)


class StoredRule(NamedTuple):
    """A rule, with what `calibrate` noted: its figures, and how its scores and labels were read."""

    rule: posthoc.Rule
    metrics: dict[str, Any]
    form: Form
    options: data.ReadOptions
    columns: Sequence[str]
    classes: Sequence[str]
    source: str

    @classmethod
    def read(cls, path: pathlib.Path) -> "StoredRule":
        file = posthoc.RuleFile.read(path)
        rule = file.rule()
        try:
            noted = file.record.get(
                "scores", {"kind": "label logits"} if rule.gives_probabilities else {}
            )
            return cls(
                rule,
                dict(file.record.get("metrics", {})),
                Form.from_json(noted),
                data.ReadOptions(**noted.get("read", {})),
                noted.get("columns", ()),
                noted.get("classes", ()),
                noted.get("source", ""),
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"The note on scores in {path} is damaged ({error}). Restore it, or calibrate "
                "again."
            ) from None

    def scores(
        self,
        source: object,
        columns: Sequence[str],
        read: data.ReadOptions | None,
        *,
        keep: Sequence[str] = (),
        classes: Sequence[str] = (),
        need_labels: bool = False,
    ) -> tuple[data.Scores | data.TopScores, Form]:
        """The file in the order of the rule's classes, and its form with those named."""
        form = self.form
        # Few rows may not show what the first file did of the labels' numbering.
        is_settled = form.has_one_score or form.score_classes
        file = data.load_scores(
            source,
            scores=columns or self.columns,
            keep=keep,
            need_labels=need_labels,
            options=overridden(self.options, read),
            encoding=read.encoding if read else None,
            classes=classes or self.classes or (form.class_names if is_settled else ()),
            one_score=form.has_one_score,
            order=form.score_classes or form.class_names,
            multilabel=form.is_multilabel,
            later=True,
        )
        if not classes:
            told = [line.replace("--classes says", "the rule has it") for line in file.account]
            file = file._replace(account=told)
        return file, form._replace(class_names=form.class_names or file.class_names)
