"""From what the user typed to examples: to train on, to predict on, or to score a model on."""

import dataclasses
import os
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxreject._dataset import Dataset, Numbers, Source, Table, checked_inputs, with_classes
from jaxreject._errors import InputError, Note, Option, input_error
from jaxreject.data import _diagnostics, _features, _files, _formats, _images, _tables
from jaxreject.data._encoder import Encoder, Inputs, InputSchema
from jaxreject.data._formats import Found, Location, find
from jaxreject.data._options import (
    DEFAULTS,
    FOR_FILES,
    FOR_IMAGES,
    ReadOptions,
    as_names,
    for_later_file,
    refuse_options,
)
from jaxreject.data._parsing import Names, class_index, listing, numbered, plain


def _read_tables(train: Found, test: Found | None, options: ReadOptions) -> Source:
    first = train.frame(options)
    if test is None:
        return _tables.to_source(first, None)
    # An encoding that the training file needs may have been stated for that one alone.
    needed = options.encoding and first.path.is_file() and not _files.is_utf8(first.path)
    later = for_later_file(options, test.path, None if needed else options.encoding)
    return _tables.to_source(first, lambda columns: test.later_frame(later, columns))


def _read(train: Found, test: Found | None, options: ReadOptions) -> Source:
    """Two parts of one kind are read together, so that they agree on columns and classes."""
    kind = train.format.kind
    if test and test.format.kind != kind and "own" not in (kind, test.format.kind):
        raise input_error(
            "{train} and {option.test} {test}. Give two sources of the same kind, or save both in "
            "one format.",
            train=f"{train.typed} is {train.format.name}",
            test=f"{test.typed} is {test.format.name}",
        )
    if test and (test.format.kind != kind or kind in ("set", "own")):
        first, second = (_read(part, None, options) for part in (train, test))
        return Source(first.train, second.test or second.train)
    if kind == "table":
        return _read_tables(train, test, options)
    if kind in ("set", "images"):
        refuse_options(options, FOR_FILES, f"{train.typed} is not a data file")
    if kind == "images":
        sets = train.format.read(train.path)
        return _images.to_source(
            [sets[0], test.format.read(test.path)[-1]] if test else sets, options
        )
    if kind != "own" and not train.format.resizes:
        reason = f"{train.typed} has arrays, and no image files"
        refuse_options(options, ["image_column", *FOR_IMAGES], reason)
    if kind in ("set", "own"):
        return train.read(options)
    return train.read(options).to_source(test and test.read(options))


def _with_names(data: Dataset, options: ReadOptions) -> Dataset:
    """Gives numbered classes the names in the file `options.class_names`."""
    if options.class_names is None:
        return data
    path = pathlib.Path(options.class_names).expanduser()
    content, doubt, _ = _files.read_text(path, _files.carried_over(options.encoding, path))
    names = {str(i): line.strip() for i, line in enumerate(content.decode().strip().split("\n"))}
    if unnamed := [number for number in data.class_names if plain(number) not in names]:
        template = (
            "{option.class_names} {path} names the classes 0 to {last}, and the data has "
            "{unnamed}. Give one name on each line, starting with that of class 0."
        )
        raise input_error(template, path=path, last=len(names) - 1, unnamed=listing(unnamed))
    if len(set(names.values()) - {""}) < len(names):
        raise input_error(
            "{option.class_names} {path} has an empty or repeated line. Remove it.", path=path
        )
    named = tuple(names[plain(number)] for number in data.class_names)
    notes = (*data.notes, doubt) if doubt else data.notes
    return dataclasses.replace(data, class_names=named, notes=notes)


def _aligned(train: Dataset, test: Dataset) -> Source:
    """Refuses a test set that the model of `train` could not be scored on."""
    shapes = [(part.inputs.shape[1:], part.labels.shape[1:]) for part in (train, test)]
    if shapes[0] != shapes[1]:
        raise input_error(
            "An example's inputs and labels have the shapes {shapes[0]} in the training data and "
            "{shapes[1]} in the test data. Give {option.test} a file of the same data set.",
            shapes=shapes,
        )
    if isinstance(train.inputs, Table) != isinstance(test.inputs, Table):
        raise InputError(
            "Of the training and the test data, one is a table and the other arrays. Save both in "
            "one format."
        )
    names = tuple(dict.fromkeys(train.class_names + test.class_names))
    if train.multilabel and set(train.class_names) != set(test.class_names):
        raise InputError(
            f"The training data has the labels {listing(train.class_names)}, and the test data "
            f"{listing(test.class_names)}. Name them alike in both."
        )
    if train.class_names != test.class_names:
        train, test = with_classes(train, names), with_classes(test, names)
    if not train.multilabel and not np.isin(test.labels, train.labels).any():
        seen, unseen = ([p.class_names[i] for i in np.unique(p.labels)] for p in (train, test))
        raise InputError(
            f"The test data's classes, {listing(unseen)}, are none of the training data's, "
            f"{listing(seen)}. Spell them alike in both."
        )
    csr = sparse.issparse(train.inputs)
    if not isinstance(test.inputs, Table) and sparse.issparse(test.inputs) != csr:
        test = dataclasses.replace(test, inputs=_features.stored_as(test.inputs, csr=csr))
    return Source(train, test)


def load_as_is(
    source: Location | Any, *, test: Location | Any | None = None, options: ReadOptions
) -> Source:
    """As `load`, with no look at what the columns are for."""
    found = find(source)
    train, held = _read(found, None if test is None else find(test), options)
    if not train.account and found.format.kind != "own":  # A user's reader gives its own, or none.
        name = "the folder" if found.path.is_dir() else found.path.name
        train = dataclasses.replace(train, account=(f"Read {name} as {found.format.name}.",))
    for option, field in (("group", train.groups), ("time", train.times)):
        if (column := getattr(options, option)) is not None and field is None:
            template = "The data has no column or array {name!r}. Check {asked}."
            raise input_error(template, name=column, asked=Option(option))
    parts = Source(train) if held is None else _aligned(train, held)
    return Source(*(_with_names(part, options) for part in parts if part is not None))


def load(
    source: Location | Any, *, test: Location | Any | None = None, options: ReadOptions = DEFAULTS
) -> Source:
    """Loads a file, a folder, `"digits"`, a TFDS name such as `"fashion_mnist"`, or a DataFrame.

    An existing path takes precedence over a TFDS name; write `"./digits"` for a folder of that
    name. A column that looks like an identifier, a copy of the label or a group key is not used as
    an input, unless `options` give its type. A group key becomes the `groups`, and a column of
    dates by which the rows are sorted becomes the `times`.

    Args:
        source: A file may be CSV, TSV, Parquet, xlsx, ARFF, LIBSVM, .npz or COCO's JSON. A folder
            may hold images by class, COCO or VOC annotations, or IDX files. `register_reader` adds
            other formats. A table in memory may also be a mapping of columns, or an array whose
            columns `options.columns` names; by default they are "0", "1" and so on.
        test: The test data, in place of the source's own. It gets the same columns and classes.
        options: The roles of the columns, and how to interpret an ambiguous file.

    Examples:
        >>> load("digits").train.inputs.shape
        (1797, 8, 8, 1)
    """
    found = load_as_is(source, test=test, options=options)
    names = Names(_diagnostics.columns_of(found.train), "")
    asked = names.select([*options.numeric, *options.categorical, *options.text])
    return _diagnostics.with_roles(found, asked)


def load_table(rows: Any, options: ReadOptions = DEFAULTS) -> Table:
    """A table in memory that has no labels, with each column read as `load` reads it."""
    frame = find(rows).frame(options)
    return _tables.infer_table(frame, frame.names.all)


def _inputs_in_memory(rows: Any, schema: InputSchema) -> Inputs:
    if isinstance(rows, Dataset):
        return Inputs(rows.inputs, rows.costs)
    if isinstance(rows, Table):
        return Inputs(rows)
    columns = getattr(rows, "column_names", getattr(rows, "columns", ()))  # The first is Arrow's.
    names, own = schema.encoder.feature_names, Names(map(str, columns), "")
    if schema.encoder.columns or (names and len(own.among(names)) == len(names)):
        return _tables.to_inputs(_formats.frame_to_predict_on(rows, schema), schema)
    if schema.keep:
        raise input_error(
            "The model reads these rows as an array, with no names. Leave out {option.keep}."
        )
    return Inputs(checked_inputs(rows))


def _read_inputs(found: Found, schema: InputSchema) -> Inputs:
    """The examples without their labels, still to be encoded."""
    kind, (encoder, options, _, _) = found.format.kind, schema
    if kind == "table":
        columns = as_names(options.image_column) if encoder.pixels else schema.columns
        return _tables.to_inputs(found.later_frame(options, columns), schema)
    if kind == "images":
        return _formats.images_to_predict_on(found.path, schema)
    if kind not in ("set", "own"):
        return found.read(options).to_inputs(schema)
    schema.refuse_keep(found.typed)
    if found.format.read_inputs:
        return Inputs(found.format.read_inputs(found.path, options))
    if kind == "set":
        is_square = encoder.shape[1:] == (*encoder.shape[:1], 3)
        options = ReadOptions(image_size=encoder.shape[0]) if is_square else DEFAULTS
    train, test = found.read(options)
    return Inputs((test or train).inputs, (test or train).costs)


def _encoded(inputs: Numbers | Table, encoder: Encoder) -> Any:
    if isinstance(inputs, np.ndarray) and encoder.feature_names and np.isnan(inputs).any():
        # Only a table's gaps get here. Any other source refuses NaN.
        inputs = np.where(np.isnan(inputs), np.array(encoder.fills or 0, np.float32), inputs)
    return encoder.encode(inputs)


def _single_row(rows: Any, schema: InputSchema) -> Inputs | None:
    """Already encoded, if `rows` is one row that calls for no remark."""
    if schema.keep or schema.options.cost_column:
        return None
    inputs = (encode := schema.encoder._row_encoder) and encode(rows)
    return None if inputs is None else Inputs(inputs)


def load_inputs(
    source: Location | Any,
    encoder: Encoder,
    *,
    options: ReadOptions = DEFAULTS,
    keep: Sequence[str] = (),
    skip_unreadable: bool = False,
    encoding: str | None = None,
    check_drift: bool = False,
) -> Inputs:
    """Reads and encodes the examples to predict on. Labels are neither needed nor read.

    Args:
        source: As for `load`. If it has its own test split, that split is read. It may also be one
            image, a folder whose images are all read in order of name, or a DataFrame or an array
            with the columns of the training table.
        encoder: The training run's encoder. Columns are matched to it by name.
        options: The training run's options. If they do not fit, the file's dialect is detected.
        keep: Columns to return as text, such as identifiers.
        skip_unreadable: Leave out images that cannot be read. The training run's choice does not
            carry over, since it would silently shift the rows.
        encoding: This file's encoding. The one in `options` is ignored if the file is Unicode.
        check_drift: Compare the rows with the training data, for `changes` and `outside`.
    """
    schema = InputSchema(encoder, options, as_names(keep), skip_unreadable)
    if isinstance(source, str | os.PathLike):
        found = find(source)
        later = for_later_file(options, found.path, encoding)
        raw = _read_inputs(found, schema._replace(options=later))
    elif row := _single_row(source, schema):
        return row
    else:
        raw = _inputs_in_memory(source, schema)
    rows = dataclasses.replace(raw, inputs=_encoded(raw.inputs, encoder))
    if not check_drift:
        return rows
    drift = encoder._drift_of(raw.inputs)
    return dataclasses.replace(rows, changes=drift.warnings, outside=drift.outside)


def _by_index(data: Dataset, classes: Sequence[str]) -> Dataset:
    """Arrays with no names of their own hold indices, as a model's `predict` gives them."""
    names = dict(zip(numbered(len(classes)), classes, strict=True))
    if set(data.class_names) & set(classes) or not set(data.class_names) <= names.keys():
        return data
    return dataclasses.replace(data, class_names=tuple(names[n] for n in data.class_names))


def _read_labelled(
    source: Any, schema: InputSchema, classes: Sequence[str], multilabel: bool, encoding: str | None
) -> tuple[Inputs, Dataset]:
    """All the rows, and those with a label. The inputs of the second number them in the source."""
    if isinstance(source, Dataset):
        rows, data = Inputs(source.inputs), source
    else:
        found = find(source)
        schema = schema._replace(options=for_later_file(schema.options, found.path, encoding))
        if found.format.kind == "table":
            frame = found.later_frame(schema.options, schema.columns)
            rows = _tables.to_inputs(frame, schema)
            return rows, _tables.later_labels(frame, classes, multilabel=multilabel)
        if found.format.kind == "images":
            files, data = found.format.read(found.path)[-1]
            rows = schema.pictures(files, np.asarray(data.inputs))
        else:
            options = dataclasses.replace(schema.options, image_size=None, skip_unreadable=False)
            train, test = _read(found, None, DEFAULTS if found.format.kind == "set" else options)
            rows, data = _read_inputs(found, schema), test or train
    if schema.options.class_names is None:
        data = _by_index(data, classes)
    if len(data) != (size := rows.inputs.shape[0] + len(rows.skipped)):
        raise InputError(f"{source} has {size:,} examples and labels for {len(data):,}. Give all.")
    return rows, dataclasses.replace(data, inputs=np.arange(size), feature_names=None)


def _as_kind(data: Dataset, multilabel: bool) -> Dataset:
    """By chance each row of a multi-label file may have one label."""
    if data.multilabel and not multilabel:
        raise input_error(
            "These rows have several labels each, and the model gives one class. Check "
            "{option.label}."
        )
    if data.multilabel == multilabel:
        return data
    return dataclasses.replace(data, labels=data.labels[:, None] == np.arange(data.num_classes))


def _in_classes(data: Dataset, classes: Sequence[str]) -> Dataset:
    """Numbered as the model's `classes` are. Any others come after those."""
    codes = list(map(class_index(classes), data.class_names))
    if set(codes) == {None}:
        raise input_error(
            "The labels of these rows, {class_names}, are none of the model's, {classes}. Spell "
            "them alike, or check {option.label}.",
            class_names=listing(data.class_names),
            classes=listing(classes),
        )
    own = [
        name if k is None else classes[k] for k, name in zip(codes, data.class_names, strict=True)
    ]
    counts = data.labels.sum(0) if data.multilabel else np.bincount(data.labels, minlength=len(own))
    new = {name: count for name, k, count in zip(own, codes, counts, strict=True) if k is None}
    data = with_classes(
        dataclasses.replace(data, class_names=tuple(own)),
        [*classes, *sorted(new, key=lambda name: not new[name])],
    )
    unmet = [name for name in new if new[name]]
    width = len(classes) + (0 if data.multilabel else len(unmet))
    fate = (
        "They are left out."
        if data.multilabel
        else "Any prediction for such a row counts as a mistake."
    )
    note = Note(
        "new_classes", "The model was not trained on {classes}. " + fate, classes=listing(unmet)
    )
    return dataclasses.replace(
        data,
        class_names=data.class_names[:width],
        labels=data.labels[:, :width] if data.multilabel else data.labels,
        known=None if data.known is None else data.known[:, :width],
        soft_labels=None,
        notes=(*data.notes, note) if unmet else data.notes,
    )


def _unread_note(unread: np.ndarray, first: str) -> Note:
    if unread.all():
        raise InputError(f"No row can be read. In the first, {first}. Fix the rows.")
    template = (
        "{count:,} of {total:,} rows cannot be read. They get no prediction, and are left out of "
        "the metrics. In the first, {first}."
    )
    return Note("unread_rows", template, count=int(unread.sum()), total=len(unread), first=first)


def load_evaluation_set(
    source: Any,
    encoder: Encoder,
    classes: Sequence[str],
    *,
    multilabel: bool,
    options: ReadOptions = DEFAULTS,
    skip_unreadable: bool = False,
    encoding: str | None = None,
) -> tuple[Inputs, Dataset]:
    """What `load_inputs` gives with `check_drift`, and the examples among them that can be scored.

    Those have a label and can be read; `skipped` has the rows that cannot. They are numbered as the
    model's `classes` are. Of a source with its own test split, that split is read.
    """
    schema = InputSchema(encoder, options, (), skip_unreadable)
    raw, data = _read_labelled(source, schema, classes, multilabel, encoding)
    if not isinstance(source, Dataset) and set(data.class_names).isdisjoint(classes):
        data = _with_names(data, options)
    data = _in_classes(_as_kind(data, multilabel), classes)
    drift, skipped = encoder._drift_of(raw.inputs), raw.skipped
    template = "An unreadable image is left out.\n  {fault}."
    faults = (Note("unreadable_picture", template, fault=fault) for fault in skipped.values())
    notes = tuple(dict.fromkeys([*raw.notes, *data.notes, *faults]))
    account = tuple(dict.fromkeys([*raw.account, *data.account]))
    data = data.take(~np.isin(np.asarray(data.inputs), list(skipped)))
    places = np.asarray(data.inputs)
    places = places - np.searchsorted(sorted(skipped), places)
    outside = dict(drift.outside)
    # A `Dataset` is scored whole, as in the run's report.
    if not isinstance(source, Dataset) and (unread := np.isin(places, drift.unread)).any():
        notes += (_unread_note(unread, outside[places[unread.argmax()]]),)
        data, places = data.take(~unread), places[~unread]
        # Only pictures were skipped before, and those are not compared.
        skipped = {row: outside.pop(row) for row in drift.unread}
    inputs = _encoded(raw.inputs, encoder)
    rows = dataclasses.replace(
        raw, inputs=inputs, skipped=skipped, changes=drift.warnings, outside=outside
    )
    return rows, dataclasses.replace(data, inputs=inputs[places], notes=notes, account=account)
