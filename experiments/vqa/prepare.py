"""From the VQA v2 release to one .npz of features and soft labels, for `jaxreject train`."""

import collections
import pathlib
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np
from flax import nnx
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer

from experiments.vqa import release
from experiments.vqa.accuracy import accuracy, normalised
from jaxreject import InputError, data, models

Features = Callable[[NDArray[Any]], Any]

_SPLITS = {"train": "train2014", "test": "val2014"}
_PICTURES = data.Encoder((224, 224, 3), pixels=True, interpolation="bicubic")
_PICTURES_AT_ONCE = 32
_ROWS_AT_ONCE = 2048


def resnet_features(weights: str) -> Features:
    model = models.ImageNetInputs(models.pretrained_resnet(weights))
    features = nnx.jit(lambda model, pictures: model.network.features(model.prepare(pictures)))
    return lambda pictures: features(model, pictures)


def commonest_answers(questions: Sequence[release.Question], count: int) -> list[str]:
    """Each in its commonest spelling, since a unanimous question counts only the exact one."""
    spellings = collections.Counter(answer for each in questions for answer in each.answers)
    totals: collections.Counter[str] = collections.Counter()
    usual: dict[str, str] = {}
    for spelling, uses in spellings.most_common():
        totals[usual.setdefault(normalised(spelling), spelling)] += uses
    return [answer for answer, _ in totals.most_common(count)]


def soft_labels(questions: Sequence[release.Question], answers: Sequence[str]) -> NDArray[Any]:
    """The accuracy that each answer would earn on each question."""
    columns = {normalised(answer): column for column, answer in enumerate(answers)}
    labels = np.zeros((len(questions), len(answers)), np.float32)
    for row, question in enumerate(questions):
        for column in {columns.get(normalised(each)) for each in question.answers} - {None}:
            labels[row, column] = accuracy(answers[column], question.answers)
    return labels


def _pictures(folder: pathlib.Path, questions: Sequence[release.Question]) -> tuple[Any, Any]:
    """A stream of the pictures that are asked about, and each question's row in it."""
    found = data.load_inputs(folder, _PICTURES)
    rows = {pathlib.PurePath(path).name: row for row, path in enumerate(found.kept["path"])}
    if missing := {each.picture for each in questions} - rows.keys():
        raise InputError(
            f"{folder} has no {min(missing)}. Unpack all of COCO's {folder.name} there."
        )
    used, places = np.unique([rows[each.picture] for each in questions], return_inverse=True)
    return found.inputs[used], places


def _all_features(pictures: data.Stream, features: Features) -> NDArray[Any]:
    batches = -(-len(pictures) // _PICTURES_AT_ONCE)  # Full ones, so that `features` compiles once.
    plan = np.resize(np.arange(len(pictures)), (batches, _PICTURES_AT_ONCE))
    with click.progressbar(pictures.batches(plan), batches, "Pictures") as progress:
        parts = [np.asarray(features(batch), np.float16) for batch in progress]
    return np.concatenate(parts)[: len(pictures)]


def _write(
    archive: zipfile.ZipFile, name: str, size: int, rows: Callable[[slice], NDArray[Any]]
) -> None:
    """One array, piece by piece: `np.savez` would need all of it in memory."""
    first = rows(slice(1))
    header = np.lib.format.header_data_from_array_1_0(first) | {"shape": (size, *first.shape[1:])}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, size, _ROWS_AT_ONCE):
            file.write(rows(slice(start, start + _ROWS_AT_ONCE)).astype(first.dtype).tobytes())


def prepare(
    folder: pathlib.Path, out: pathlib.Path, features: Features, *, answers: int, terms: int
) -> None:
    """The answers and the question's terms are chosen on the training split alone."""
    asked = {split: release.read(folder, name) for split, name in _SPLITS.items()}
    pictures = {split: _pictures(folder / name, asked[split]) for split, name in _SPLITS.items()}
    names = commonest_answers(asked["train"], answers)
    words = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), max_features=terms)
    words.fit(question.text for question in asked["train"])

    def write_split(archive: zipfile.ZipFile, split: str) -> None:
        questions, (stream, places) = asked[split], pictures[split]
        seen, ids = _all_features(stream, features), np.array([each.id for each in questions])

        def inputs(rows: slice) -> NDArray[Any]:
            text = words.transform(question.text for question in questions[rows])
            return np.hstack([seen[places[rows]], text.toarray().astype(np.float16)])

        _write(archive, f"{split}_inputs", len(ids), inputs)
        _write(
            archive, f"{split}_labels", len(ids), lambda rows: soft_labels(questions[rows], names)
        )
        _write(archive, f"{split}_question_id", len(ids), ids.__getitem__)

    unfinished = out.with_name(f"{out.name}.part")
    with zipfile.ZipFile(unfinished, "w") as archive:
        _write(archive, "class_names", len(names), np.array(names).__getitem__)
        for split in _SPLITS:
            write_split(archive, split)
    unfinished.replace(out)


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=pathlib.Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=pathlib.Path))
@click.option("--pretrained", default="timm/resnet50.a1_in1k", help="The ResNet's weights.")
@click.option("--answers", default=3000, type=click.IntRange(2), help="How many to choose from.")
@click.option("--terms", default=2048, type=click.IntRange(1), help="Words and pairs of words.")
def main(folder: pathlib.Path, out: pathlib.Path, pretrained: str, **sizes: int) -> None:
    """Write the features and labels of the VQA v2 release in FOLDER."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        prepare(folder, out, resnet_features(pretrained), **sizes)
    except (InputError, OSError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote {out}.")


if __name__ == "__main__":
    main()
