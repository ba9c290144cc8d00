"""The official accuracy of `jaxreject predict`'s file, on VQA v2's validation split."""

import collections
import csv
import pathlib
import re
import statistics

import click
import numpy as np

from experiments.vqa import release
from experiments.vqa.accuracy import accuracy
from jaxreject import InputError


def likeliest_answers(predictions: pathlib.Path) -> dict[int, str]:
    """By question. One row is in memory at a time."""
    with predictions.open(newline="", encoding="utf-8") as file:
        rows = csv.reader(file)
        first, *names = next(rows, [""])
        if first != "question_id":
            raise InputError(f"{predictions} has no question ids. Predict with --keep question_id.")
        names = [re.sub(r"^'(?=[-=+@])", "", name) for name in names]  # Guarded as a formula.
        return {int(row[0]): names[np.array(row[1:], np.float32).argmax()] for row in rows}


def score(folder: pathlib.Path, predictions: pathlib.Path) -> dict[str, float]:
    """The accuracy over all questions, and over those of each answer type."""
    questions, answers = release.read(folder, "val2014"), likeliest_answers(predictions)
    if unmatched := answers.keys() ^ {question.id for question in questions}:
        raise InputError(
            f"Question {min(unmatched)} is in only one of {predictions} and val2014. "
            "Predict on the .npz that was prepared from this folder."
        )
    earned = collections.defaultdict(list)
    for question in questions:
        value = accuracy(answers[question.id], question.answers)
        earned["overall"].append(value)
        earned[question.answer_type].append(value)
    return {kind: statistics.fmean(values) for kind, values in earned.items()}


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=pathlib.Path))
@click.argument("predictions", type=click.Path(exists=True, dir_okay=False, path_type=pathlib.Path))
def main(folder: pathlib.Path, predictions: pathlib.Path) -> None:
    """Score PREDICTIONS against the VQA v2 release in FOLDER."""
    try:
        for kind, value in score(folder, predictions).items():
            click.echo(f"{kind}: {value:.2%}")
    except InputError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
