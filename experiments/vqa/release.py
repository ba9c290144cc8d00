"""The files of the VQA v2 release, unpacked into one folder."""

import json
import pathlib
import sys
from typing import Any, NamedTuple

from experiments.vqa.accuracy import tidy
from jaxreject import InputError


class Question(NamedTuple):
    id: int
    text: str
    picture: str  # The name of its file.
    answer_type: str
    answers: tuple[str, ...]


def _answer_or_record(record: dict[str, Any]) -> Any:
    """The 4.4 million answers would take over a gigabyte as dictionaries."""
    return sys.intern(tidy(record["answer"])) if "answer" in record else record


def _records(path: pathlib.Path, key: str) -> list[dict[str, Any]]:
    try:
        return json.loads(path.read_bytes(), object_hook=_answer_or_record)[key]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"Cannot read VQA's {key} from {path} ({error}). Unpack it there."
        ) from None


def read(folder: pathlib.Path, split: str) -> list[Question]:
    """`split` is `train2014` or `val2014`. The test split's answers are not published."""
    questions = _records(folder / f"v2_OpenEnded_mscoco_{split}_questions.json", "questions")
    annotations = _records(folder / f"v2_mscoco_{split}_annotations.json", "annotations")
    by_id = {record["question_id"]: record for record in annotations}
    if unmatched := by_id.keys() ^ {record["question_id"] for record in questions}:
        raise InputError(
            f"Question {min(unmatched)} of {split} is in only one of the questions and the "
            "annotations. Use the two files of one release."
        )
    return [
        Question(
            record["question_id"],
            record["question"],
            f"COCO_{split}_{record['image_id']:012}.jpg",
            by_id[record["question_id"]]["answer_type"],
            tuple(by_id[record["question_id"]]["answers"]),
        )
        for record in questions
    ]
