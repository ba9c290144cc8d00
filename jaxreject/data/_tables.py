"""From a frame of text to examples: each column's kind, and which columns are the inputs."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import pathlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jaxreject._dataset import Column, Dataset, Kind, Matrix, Source, Table
from jaxreject._errors import InputError, Note, Option, input_error
from jaxreject.data import _features, _files, _images, _labels
from jaxreject.data._diagnostics import as_groups
from jaxreject.data._encoder import Inputs, InputSchema
from jaxreject.data._parsing import (
    Dates,
    class_index,
    is_yes_no,
    listing,
    may_be_dates,
    parse_dates,
)

if TYPE_CHECKING:
    from jaxreject.data._frame import Frame

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\d_]\S*")
_EITHER_ORDER = "where day and month can be read either way."
_OR_ELSE = (
    ", or read the column as words with {option.categorical}, or leave it out with {option.ignore}"
)
KIND_OPTIONS: dict[str, Kind] = {"numeric": "number", "categorical": "category", "text": "text"}
_PATHS_TRIED = 100


def _numeric(kind: Kind, values: NDArray[Any]) -> Column:
    small = values.astype(np.float32)
    return Column(kind, small if np.array_equal(small, values, equal_nan=True) else values)


def _read_column(frame: Frame, name: str, kind: Kind) -> Column:
    if kind in ("number", "yes/no"):
        return _numeric(kind, frame.numbers(name) if kind == "number" else frame.truths(name))
    values, codes = frame.distinct(name)
    return Column(kind, np.array(list(map(_labels.tidy, values)), object)[codes])


def _is_text(values: Sequence[str], size: int) -> bool:
    sample = values[:: max(1, len(values) // 1000)]
    words = np.mean([len(_WORD.findall(value)) for value in sample])
    varied = len(values) > min(size / 2, 1000)
    return bool(words >= 2 and varied) or bool(words >= 4 and len(values) > 20)


def _add_dates(table: Table, key: str, frame: Frame, name: str, dates: Dates) -> None:
    table.columns[key] = Column("date", dates.days)
    if dates.order:
        table.date_orders[key] = dates.order
    if count := int(dates.stray.sum()):
        table.stray[key] = dates.stray
        template = "column {column!r} has no date. Such cells ({count:,}) are not read."
        frame.note("stray_dates", template, row=dates.stray.argmax(), column=name, count=count)


def _evident_dates(frame: Frame, name: str) -> Dates | None:
    dates = parse_dates(*frame.distinct(name), frame.options.date_order)
    if dates.are_most() and not dates.ambiguous.any():
        return dates
    if dates.are_most():
        template = (
            "column {column!r} has a date " + _EITHER_ORDER + " Dates are categories there without "
            "{option.date_order:dmy} or mdy."
        )
        frame.note("ambiguous_dates", template, row=dates.ambiguous.argmax(), column=name)
    elif np.isfinite(dates.days).sum() > dates.stray.sum():
        template = (
            "column {column!r} has no date like the rest. Dates are categories there until they "
            "are spelled alike."
        )
        frame.note("mixed_dates", template, row=dates.stray.argmax(), column=name)
    return None


def _infer_column(frame: Frame, name: str) -> Column | Dates:
    column = frame.parsed(name)
    share = column.share()
    # Leading zeros on whole numbers mark a code, such as a postcode.
    if share > 0.5 and (
        name in frame.coded
        or (frame.any_match(name, r"^0\d+$") and not frame.any_match(name, r"\d[.,]\d"))
    ):
        return _read_column(frame, name, "category")
    if share > 0.5 or column.missing.all():
        return _numeric("number", frame.numbers(name, column, advice=_OR_ELSE))
    values = frame.cells(name).filter(~column.missing).unique().to_pylist()
    if is_yes_no(values):
        return _read_column(frame, name, "yes/no")
    look_for_dates = frame.options.date_order != "none" and may_be_dates(values)
    if look_for_dates and (dates := _evident_dates(frame, name)):
        return dates
    is_text = _is_text(values, (~column.missing).sum())
    return _read_column(frame, name, "text" if is_text else "category")


def _stated_kinds(frame: Frame) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for option, kind in KIND_OPTIONS.items():
        for name in frame.names.select(getattr(frame.options, option), Option(option)):
            if kinds.setdefault(name, kind) != kind:
                template = "Column {name!r} is given two types. Take it out of {second}."
                raise input_error(template, name=name, second=Option(option))
    return kinds


def infer_table(frame: Frame, names: Sequence[str]) -> Table:
    """The columns `names`, each of the kind that is asked for, declared or evident."""
    kinds, table = frame.kinds | _stated_kinds(frame), Table({})
    for name in names:
        found = (
            _read_column(frame, name, kinds[name]) if name in kinds else _infer_column(frame, name)
        )
        if isinstance(found, Dates):
            _add_dates(table, name, frame, name, found)
        else:
            table.columns[name] = found
    return table


def _table_like(frame: Frame, kinds: Mapping[str, Kind], orders: Mapping[str, str]) -> Table:
    """The columns of an earlier file, under its names, as its kinds and with its date orders."""
    table, order = Table({}), frame.options.date_order
    for name, kind in kinds.items():
        own = frame.names.one(name, "an input of the training data")
        if kind == "date":
            usual = orders.get(name) if order in (None, "none") else order
            dates = parse_dates(*frame.distinct(own), usual, serials=True)
            if dates.ambiguous.any():
                advice = " Give {option.date_order:dmy} or mdy."
                raise frame.cell_error(own, dates.ambiguous, _EITHER_ORDER + advice)
            _add_dates(table, name, frame, own, dates)
            continue
        column = table.columns[name] = _read_column(frame, own, kind)
        if kind == "yes/no":
            table.stray[name] = column.missing() & ~frame.parsed(own).missing
    return table


def readable_columns(frame: Frame, names: Sequence[str]) -> dict[str, Column]:
    """Those of a table's columns that can be read. They are no inputs, so nothing is noted."""
    quiet, columns = copy.copy(frame), dict[str, Column]()
    quiet.notes = []
    for name in () if frame.has_arrays else names:
        with contextlib.suppress(InputError):
            columns |= infer_table(quiet, [name]).columns
    return columns


def split_columns(frame: Frame, *, required: bool = False) -> dict[str, str]:
    """The file's name for each of the options `group` and `time` that is given."""
    stated = {"group": frame.options.group, "time": frame.options.time}
    return {
        option: frame.names.one(name, Option(option))
        for option, name in stated.items()
        if name is not None and (required or frame.names.get(name))
    }


def groups_and_times(frame: Frame) -> dict[str, Any]:
    """Those fields of a `Dataset`, from the columns or arrays that the options name."""
    names, fields = split_columns(frame), {}
    if frame.has_arrays:
        return {f"{option}s": frame.column(name) for option, name in names.items()}
    if name := names.get("group"):
        keys = Column("category", frame.column(name))
        fields["groups"] = as_groups(keys, "later" if frame.later else "first")
    if (name := names.get("time")) and not frame.later:
        times = readable_columns(frame, [name]).get(name)
        if times is None or times.kind not in ("date", "number"):
            raise frame.file_error(
                "{path}: {option.time} needs dates or numbers, and column {name!r} has other "
                "cells. Spell them alike, or give {option.date_order} if day and month can be read "
                "either way.",
                name=name,
            )
        fields["times"] = times.values
    return fields


def _path(cell: str) -> str:
    path = cell.replace("\\", "/")
    return str(pathlib.Path.home() / path[2:]) if path.startswith("~/") else path


def _first_paths(frame: Frame, name: str) -> list[str]:
    cells = frame.verbatim(name)[:_PATHS_TRIED].to_pylist()
    return [_path(cell.strip()) for cell in cells if cell.strip()]


def _image_root(frame: Frame, name: str) -> pathlib.Path | None:
    """The folder that the paths start from: the table's own, or else the working one."""
    return _images.first_root([frame.path.parent, pathlib.Path()], _first_paths(frame, name))


def _path_columns(frame: Frame, names: Sequence[str]) -> list[str]:
    """The columns whose cells mostly end like an image's file name."""
    if frame.is_sparse:
        return []
    texts = (
        name for name in names if name not in frame.typed and frame.kinds.get(name) != "number"
    )
    samples = ((name, _first_paths(frame, name)) for name in texts)
    return [name for name, s in samples if 2 * sum(map(_images.is_picture_name, s)) > len(s)]


def _only_path_column(frame: Frame, found: Sequence[str]) -> str:
    if len(found) != 1:
        raise frame.file_error(
            "Name the column of {path} that has the images' paths with {option.image_column}. It "
            "has {names}.",
            names=listing(found or frame.names.all),
        )
    return found[0]


def _images_to_learn_from(frame: Frame, inputs: Sequence[str]) -> str | None:
    """The column of images, or None if the table's own columns are the inputs."""
    if (options := frame.options).image_column:
        return frame.names.one(options.image_column, Option("image_column"))
    forced = frame.names.select([*options.text, *options.categorical, *options.numeric])
    found = _path_columns(frame, [name for name in inputs if name not in forced])
    # Beside other inputs, the names of files that are not here only identify the rows.
    present = [name for name in found if len(inputs) == 1 or _image_root(frame, name)]
    if not (present or options.image_size or options.skip_unreadable):
        if found:
            template = "The images in {columns} are not found, and not learnt from."
            frame.notes.append(Note("pictures_not_found", template, columns=listing(found)))
        return None
    column = _only_path_column(frame, present or found)
    if others := [name for name in inputs if name != column]:
        template = "Only the images are used. For {others} instead, {option.ignore} {column!r}."
        frame.notes.append(Note("only_pictures", template, others=listing(others), column=column))
    return column


def _images_to_predict_on(frame: Frame) -> str:
    if (options := frame.options).image_column:
        return frame.names.one(options.image_column, Option("image_column"))
    ignored = frame.names.select(options.ignore)
    return _only_path_column(
        frame, _path_columns(frame, [n for n in frame.names.all if n not in ignored])
    )


def _image_files(frame: Frame, name: str) -> _images.ImageFiles:
    if _images.is_picture_name(name):
        raise frame.file_error(
            "{path} seems to have no header. Name its columns with {option.columns}."
        )
    paths = [_path(cell) for cell in frame.cells(name).to_pylist()]
    return _images.ImageFiles(_image_root(frame, name) or frame.path.parent, paths, frame.place)


def _input_columns(frame: Frame, labels: Sequence[str], declared: Sequence[str]) -> list[str]:
    options = frame.options
    cost = (
        [frame.names.one(options.cost_column, Option("cost_column"))] if options.cost_column else []
    )
    experts = frame.names.select(options.expert, Option("expert"))
    if both := set(experts) & set(labels):
        raise input_error(
            "{both} is the label, so it cannot be an expert. Check {option.expert}.",
            both=listing(both),
        )
    others = {*labels, *cost, *experts, *frame.names.select(options.ignore, Option("ignore"))}
    others.update(split_columns(frame, required=True).values())
    if unused := [name for name in declared if name not in others]:
        template = "The file's other labels are left out: {columns}."
        frame.notes.append(Note("other_labels", template, columns=listing(unused)))
    others.update(declared)
    if names := [name for name in frame.names.all if name not in others]:
        return names
    raise frame.file_error(
        "{path} has no column left to learn from, only {names}. Check {option.label}, "
        "{option.ignore} and {option.delimiter}."
    )


def _all_numbers(table: Table) -> bool:
    return all(c.kind == "number" and not np.isnan(c.values).any() for c in table.columns.values())


def _inputs(
    frames: Sequence[Frame], names: list[str]
) -> tuple[Sequence[Matrix | Table], list[str] | None]:
    """Each frame's inputs, and the features' names if the inputs are matrices."""
    first, *others = frames
    declared = first.kinds.keys() >= set(names) and not _stated_kinds(first)
    if first.is_sparse:
        if declared and len(names) > _features.WIDE:
            features = list(first.features(names))
            return _features.stored_alike([frame.matrix(features) for frame in frames]), features
        _files.MAX_CELLS.check(first.path, len(first) * len(names))
    table = infer_table(first, names)
    kinds = {name: column.kind for name, column in table.columns.items()}
    tables = [table, *(_table_like(frame, kinds, table.date_orders) for frame in others)]
    if not (declared and all(map(_all_numbers, tables))):
        return tables, None
    # An ARFF file of numbers is a matrix, as the same data in LIBSVM form is.
    columns = ([column.values for column in table.columns.values()] for table in tables)
    return _features.stored_alike([np.stack(c, axis=1, dtype=np.float32) for c in columns]), names


def labelled_rows(
    frames: Sequence[Frame],
    labels: _labels.Labels,
    inputs: Sequence[Matrix | Table] | None = None,
    feature_names: Sequence[str] | None = None,
) -> Source:
    """For each frame, its rows that have a label. By default their inputs are their numbers."""
    experts = frames[0].names.select(frames[0].options.expert, Option("expert"))
    inputs, parts, start = inputs or [np.arange(len(frame)) for frame in frames], [], 0
    for frame, values in zip(frames, inputs, strict=True):
        own, start = slice(start, start + len(frame)), start + len(frame)
        usable = labels.usable[own]
        if not usable.any() or not labels.names:
            raise frame.file_error(
                "No row of {path} has a known label. Check {option.label}, or use the file with "
                "`jaxreject predict`."
            )
        rows = slice(None) if usable.all() else usable
        if lines := frame.lines[~usable].tolist():
            template = "{count:,} rows with no label are left out, at {lines}."
            frame.note("unlabelled_rows", template, count=len(lines), lines=listing(lines, 5))
        fields = groups_and_times(frame)
        fields["costs"] = frame.costs(required=True)
        fields["known"] = None if labels.known is None else labels.known[own]
        fields = {name: array[rows] for name, array in fields.items() if array is not None}
        parts.append(
            Dataset(
                values[usable] if lines else values,
                labels.values[own][rows],
                labels.names,
                feature_names=feature_names,
                account=frame.account,
                notes=list(filter(None, [frame.doubt, *frame.notes])),
                **fields,
                **_labels.read_experts(frame, experts, labels.names, rows=rows)._asdict(),
            )
        )
    return Source(*parts)


def to_source(first: Frame, read_test: Callable[[Sequence[str]], Frame] | None) -> Source:
    """A training file, and perhaps a test one, which is told the columns to look for."""
    label_names, declared = _labels.label_columns(first)
    names = _input_columns(first, label_names, declared)
    if paths := _images_to_learn_from(first, names):
        names = [paths]
    frames = [first, read_test(names + label_names)] if read_test else [first]
    labels = _labels.read_labels(frames, label_names)
    if not paths:
        return labelled_rows(frames, labels, *_inputs(frames, names))
    files = [_image_files(frame, frame.names.one(paths, "the images")) for frame in frames]
    sets = map(_images.LabelledImages, files, filter(None, labelled_rows(frames, labels)))
    return _images.to_source(list(sets), first.options)


def to_inputs(frame: Frame, schema: InputSchema) -> Inputs:
    """The columns that the training data had, still to be encoded."""
    encoder, names, keep = schema.encoder, schema.columns, schema.keep
    if not (encoder.pixels or names):
        raise InputError(
            f"{frame.path} is a table, and the model was trained on arrays of shape "
            f"{encoder.shape} with no column names. Save the data as .npz."
        )
    _files.warn_of(frame.doubt)
    if encoder.pixels:
        paths = _images_to_predict_on(frame)
        rows, keep = schema.pictures(_image_files(frame, paths)), [*keep, paths]
    elif encoder.columns:
        kinds = {record["name"]: record["kind"] for record in encoder.columns}
        orders = {
            record["name"]: record["order"] for record in encoder.columns if "order" in record
        }
        rows = Inputs(_table_like(frame, kinds, orders))
    else:
        rows = Inputs(frame.matrix(names))
    costs, kept, account = frame.costs(), frame.kept(keep), list(frame.account)
    if not encoder.pixels:
        used = {*frame.names.among(names), *kept}
        unused = [name for name in frame.names.all if name not in used]
        others = f" Not among them: {listing(unused)}." if unused else ""
        account.append(f"Inputs ({len(names):,}), by name: {listing(names)}.{others}")
    return dataclasses.replace(
        rows,
        costs=None if costs is None else np.delete(costs, list(rows.skipped)),
        kept=kept,
        empty=frame.empty_rows(),
        account=account,
        notes=[*frame.notes, *rows.notes],
    )


def later_labels(frame: Frame, classes: Sequence[str], *, multilabel: bool) -> Dataset:
    """The rows that have a label, with their numbers as inputs. `classes` are a trained model's."""
    names, _ = _labels.label_columns(frame)
    # A few rows may not show whether a cell is one class or some tags, but the model does.
    labels = _labels.read_labels([frame], names, classes=not multilabel)
    if multilabel and labels.values.ndim == 1:
        labels = _labels.read_labels([frame], names, tags=",")
    if frame.options.expert:  # An expert may answer a class that no row here has.
        held = set(map(class_index(classes), labels.names))
        absent = [name for index, name in enumerate(classes) if index not in held]
        labels = labels._replace(names=[*labels.names, *absent])
    return labelled_rows([frame], labels).train
