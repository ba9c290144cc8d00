"""Small files for the readers' tests."""

import csv
import io

import numpy as np

from jaxreject import data

HEADER = ["length", "income", "city", "member", "species"]
ROWS = [
    ["1.5", "1200", "Zürich", "yes", "NA"],
    ["-2.25", "35000", "Oslo", "no", "007"],
    ["", "900", "Zürich", "no", "cat"],
    ["4", "1200", "Oslo", "yes", "NA"],
]


def text_of(rows, delimiter=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def write(folder, content, name="data.csv"):
    content = text_of(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read(folder, content, name="data.csv", **options):
    return data.load(write(folder, content, name), options=data.ReadOptions(**options)).train


def classes_of(dataset):
    return [dataset.class_names[label] for label in dataset.labels]


def columns_of(dataset):
    """Each column's kind and values, with None for a missing number."""
    return {
        name.lower(): (kind, [None if value != value else value for value in values.tolist()])
        for name, (kind, values) in dataset.inputs.columns.items()
    }


def assert_is_the_sample(dataset):
    assert classes_of(dataset) == ["NA", "007", "cat", "NA"]
    assert columns_of(dataset) == {
        "length": ("number", [1.5, -2.25, None, 4]),
        "income": ("number", [1200, 35000, 900, 1200]),
        "city": ("category", ["Zürich", "Oslo", "Zürich", "Oslo"]),
        "member": ("yes/no", [1, 0, 0, 1]),
    }


def dense(matrix):
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
