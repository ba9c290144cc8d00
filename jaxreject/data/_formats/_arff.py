"""Weka's ARFF, with Mulan's and MEKA's ways to mark labels.

Parsed here because SciPy's reader takes neither sparse rows nor strings.
"""

import contextlib
import functools
import io
import itertools
import pathlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from defusedxml import ElementTree
from numpy.typing import NDArray
from scipy import sparse

from jaxreject._dataset import Kind
from jaxreject._errors import InputError, Note, input_error
from jaxreject.data import _files
from jaxreject.data._frame import (
    DeclaredLabels,
    Frame,
    Row,
    check_unique,
    distinct,
    parse_numbers,
    transposed,
)
from jaxreject.data._options import ReadOptions
from jaxreject.data._parsing import Names, listing, truth

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CELL = re.compile(rf"\s*({_QUOTED}|[^,]*?)\s*(,|$)")
_TOKEN = re.compile(rf"{_QUOTED}|[^\s,]+")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CODE = re.compile(rf"(?:{_QUOTED}|[^%])*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_TOKENS_AT_ONCE = 1 << 18


class _Attribute(NamedTuple):
    """`levels` are the values of a nominal attribute. A string has no `kind` until it is seen.

    `allows_question_mark` says that a quoted '?' is among them, so that only a bare ? is unknown.
    """

    name: str
    kind: Kind | None
    levels: list[str] | None = None
    allows_question_mark: bool = False


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _raw_cells(text: str, width: int | None = None) -> list[str]:
    """With their quotes. Weka parts values at commas and blanks alike; other writers at commas."""
    if "'" not in text and '"' not in text:
        cells = text.split(",") if "," in text else text.split()
    elif "," not in _TOKEN.sub("", text):
        return _TOKEN.findall(text)
    else:
        cells = []
        for match in _CELL.finditer(text):
            cells.append(match[1])
            if not match[2]:
                break
    too_few = width is not None and len(cells) < width
    return tokens if too_few and len(tokens := _TOKEN.findall(text)) == width else cells


def _split_cells(text: str, width: int | None = None) -> list[str]:
    cells = _raw_cells(text, width)
    return list(map(_unquoted, cells)) if "'" in text or '"' in text else cells


def _code_lines(lines: Iterator[bytes]) -> Iterator[tuple[int, str]]:
    """The numbered lines without comments and blanks."""
    for number, raw in enumerate(lines, 1):
        line = raw.decode()
        if "%" in line and (code := _CODE.match(line)):
            line = code[0]
        if line := line.strip():
            yield number, line


def _attribute(line: str, place: str) -> _Attribute:
    if match := _ATTRIBUTE.fullmatch(line):
        name, declared = _unquoted(match[1]), match[2]
        if declared[0] == "{" and declared[-1] == "}":
            levels = [level.strip() for level in _split_cells(declared[1:-1])]
            kind: Kind = "number" if set(levels) <= {"0", "1"} else "category"
            return _Attribute(name, kind, levels, "'?'" in declared or '"?"' in declared)
        if re.match("numeric|real|integer", declared, re.IGNORECASE):
            return _Attribute(name, "number")
        if re.match("string|date", declared, re.IGNORECASE):
            return _Attribute(name, None)
    raise InputError(
        f"{place}: expected `@data`, or `@attribute NAME TYPE` with a type of numeric, string, "
        f"date or {{a,b}}; got {line!r:.80}. Quote a name that has spaces."
    )


def _read_header(
    path: pathlib.Path, lines: Iterator[tuple[int, str]]
) -> tuple[str, list[_Attribute]]:
    """The relation's name and the attributes. `lines` is left at the first row."""
    relation, attributes = "", []
    for number, line in lines:
        if line.lower().startswith("@relation"):
            relation = line
        elif line.lower() != "@data":
            attributes.append(_attribute(line, f"{path}, line {number}"))
            _files.MAX_FEATURES.check(path, len(attributes))
        elif attributes:
            check_unique(path, (attribute.name for attribute in attributes))
            return relation, attributes
    raise InputError(
        f"{path} has no @attribute lines followed by @data. Copy the whole file again."
    )


def _xml_labels(path: pathlib.Path) -> list[str]:
    try:
        elements = ElementTree.parse(path).iter()
    except (ElementTree.ParseError, LookupError, OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the list of labels {path}: {error!s:.200}. "
            'It must be plain XML with no entities, and a <label name="..."> for each label.'
        ) from None
    return [e.get("name", "") for e in elements if e.tag.rpartition("}")[2] == "label"]


def _sole_list(files: list[pathlib.Path], names: Names) -> list[str]:
    """The labels in a folder's only XML file, unless that is about something else."""
    with contextlib.suppress(InputError):
        listed = _xml_labels(files[0]) if len(files) == 1 else []
        if len(found := set(names.among(listed))) == len(listed):
            return [name for name in names.all if name in found]
    return []


def _mulan_labels(path: pathlib.Path, names: Names, given: str | None) -> list[str]:
    if given:
        xml = pathlib.Path(given).expanduser()
    else:
        files = [other for other in path.parent.iterdir() if other.suffix.lower() == ".xml"]
        alike = [o for o in files if re.match(rf"{re.escape(o.stem)}(?![a-z])", path.name, re.I)]
        if not alike:
            return _sole_list(files, names)
        xml = max(alike, key=lambda other: len(other.stem))
    found = {names.one(name, f"a label in {xml.name}") for name in _xml_labels(xml)}
    return [name for name in names.all if name in found]


def _meka_labels(path: pathlib.Path, count: int, names: list[str]) -> list[str]:
    """`-C n` counts from the end if it is negative."""
    if not 0 < abs(count) < len(names):
        raise InputError(
            f"{path} declares -C {count} labels among {len(names)} attributes. Fix its @relation."
        )
    return names[:count] if count > 0 else names[count:]


def _listed_labels(
    path: pathlib.Path, relation: str, attributes: list[_Attribute], xml: str | None
) -> DeclaredLabels:
    """By Mulan's XML or else MEKA's `-C n`; also by which, and a note if the two disagree.

    The XML wins since it has names, while Weka's filters leave their own -C in the relation.
    """
    names = [attribute.name for attribute in attributes]
    count = int(meka[1]) if (meka := re.search(r"[\s:]-C\s*(-?\d+)", relation)) else None
    by_xml, by_count = "as the XML file says", f"by -C {count} in @relation"
    try:
        listed = _mulan_labels(path, Names(names, path, "attribute"), xml)
    except InputError as error:
        if xml or count is None:
            raise
        template = "The labels are by -C {count} in @relation, and not the XML file's.\n  {error}"
        note = Note("unusable_xml", template, count=count, error=str(error))
        return _meka_labels(path, count, names), by_count, [note]
    if count is None or listed == (names[:count] if count > 0 else names[count:]) != []:
        return listed, by_xml, []
    if not listed:
        return _meka_labels(path, count, names), by_count, []
    template = (
        "{file}: the labels are those that the XML file names, {labels}. The -C {count} in its "
        "@relation means others. For those, move the XML away or give {option.label}."
    )
    note = Note("stale_count", template, file=path.name, labels=listing(listed, 4), count=count)
    return listed, by_xml, [note]


def _declared_labels(
    path: pathlib.Path, relation: str, attributes: list[_Attribute], options: ReadOptions
) -> DeclaredLabels:
    """The listed ones; or else the last, as in Weka, unless it ends as multi-label files do."""
    listed = _listed_labels(path, relation, attributes, options.labels_xml)
    if listed[0] or options.label:
        return listed
    binary = [a.levels and None not in map(truth, a.levels) for a in attributes[-2:]]
    if attributes[-1].levels and not all(binary):
        return [attributes[-1].name], "the last attribute", []
    raise input_error(
        "{path} does not say which attributes are labels. Put Mulan's XML file beside it or name "
        "it with {option.labels_xml}, add MEKA's `-C n` to @relation, or name them with "
        "{option.label}.",
        path=path,
    )


def _tokens(line: str, width: int) -> list[str] | None:
    """Indices and values in turn, or None if the row is malformed."""
    if line[0] != "{":
        cells = _split_cells(line, width)
        pairs = [token for i, cell in enumerate(cells) for token in (str(i), cell.strip())]
        return pairs if len(cells) == width else None
    body = line[1:-1]
    if "'" in body or '"' in body:
        tokens = [_unquoted(token) for token in _TOKEN.findall(body)]
    else:
        tokens = body.replace(",", " ").split()
    indices = "".join(tokens[::2]) or "0"
    whole = line[-1] == "}" and not len(tokens) % 2 and indices.isascii() and indices.isdigit()
    return tokens if whole else None


def _entries(
    path: pathlib.Path, lines: Iterable[tuple[int, str]], width: int
) -> Iterator[tuple[list[int], list[int], NDArray[Any], Any]]:
    """Line numbers, entries a line, indices and values, in pieces to keep Python strings few."""
    numbers: list[int] = []
    sizes: list[int] = []
    held: list[str] = []

    def piece() -> tuple[list[int], list[int], NDArray[Any], Any]:
        # Through floats, so that an index of any length fails the range check and not the cast.
        indices = pa.array(held[::2], pa.string()).cast(pa.float64()).to_numpy()
        values = pa.array(held[1::2], pa.string())
        return numbers, sizes, np.minimum(indices, width).astype(np.int32), values

    for number, line in lines:
        if (tokens := _tokens(line, width)) is None:
            raise InputError(
                f"{path}, line {number}: expected {{index value, ...}} or {width} values, with no "
                f"weight after them; got {line!r:.60}. Fix the line, or copy the file again."
            )
        numbers.append(number)
        sizes.append(len(tokens) // 2)
        held += tokens
        if len(held) >= _TOKENS_AT_ONCE:
            yield piece()
            numbers, sizes, held = [], [], []
    yield piece()


class _SparseFrame(Frame):
    """An entry that is left out is 0, or a nominal attribute's first value."""

    is_sparse = True

    def __init__(
        self,
        path: pathlib.Path,
        lines: Iterable[tuple[int, str]],
        attributes: list[_Attribute],
        options: ReadOptions,
    ) -> None:
        numbers, sizes, indices, values = zip(*_entries(path, lines, len(attributes)), strict=True)
        index = {attribute.name: i for i, attribute in enumerate(attributes)}
        super().__init__(path, index, np.concatenate(numbers).astype(np.int64), options)
        self._attributes = attributes
        rows = np.repeat(np.arange(len(self), dtype=np.int32), np.concatenate(sizes).astype(int))
        columns = np.concatenate(indices)
        order = np.argsort(columns, kind="stable")
        self._rows, self._indices = rows[order], columns[order]
        self._values = pa.concat_arrays(values).take(order)
        self._starts = np.searchsorted(self._indices, np.arange(len(attributes) + 1))
        twice = (np.diff(self._rows, prepend=-1) == 0) & (np.diff(self._indices, prepend=-1) == 0)
        if (wrong := twice | (self._indices == len(attributes))).any():
            raise InputError(
                f"{self.place(self._rows[wrong].min())}: an index is repeated or above "
                f"{len(attributes) - 1}, that of the last attribute. Indices start at 0."
            )

    def stored(self, name: str) -> Any:
        start, stop = self._starts[self._columns[name] :][:2]
        return self._values[start:stop]

    def verbatim(self, name: str) -> Any:
        index = self._columns[name]
        _, kind, levels, _ = self._attributes[index]
        rows = self._rows[self._starts[index] : self._starts[index + 1]]
        positions = np.full(len(self), len(rows))
        positions[rows] = np.arange(len(rows))
        absent = pa.array([levels[0] if levels else "0" if kind else ""])
        return pa.concat_arrays([self.stored(name), absent]).take(positions)

    def features(self, names: Sequence[str]) -> dict[str, tuple[int, str | None]]:
        """A feature for each number, and for each nominal value but the one that is left out."""
        features: dict[str, tuple[int, str | None]] = {}
        for name in names:
            index = self._columns[name]
            levels = self._attributes[index].levels
            if levels in (None, ["0"], ["0", "1"]):
                features[name] = (index, None)
            else:
                features |= {f"{name}={level}": (index, level) for level in (levels or [])[1:]}
        return features

    def matrix(self, features: Sequence[str]) -> sparse.csr_array:
        """`[N, len(features)]`, float32 CSR. An unknown value counts as one that is left out."""
        own = self.features(self.names.all)
        names = Names(own, self.path, "attribute")
        texts, codes = distinct(self._values)
        code_of = {text: code for code, text in enumerate(texts)}
        reading = parse_numbers(pa.array(texts, pa.string()))
        wrong = ~reading.missing & ~(abs(reading.point) <= np.finfo(np.float32).max)
        numbers = np.where(wrong | reading.missing, 0, reading.point).astype(np.float32)
        rows, values, unknown = [], [], False
        for feature in features:
            index, level = own[names.one(feature, "an input of the training data")]
            entries = slice(self._starts[index], self._starts[index + 1])
            mine = codes[entries]
            if level is None and wrong[mine].any():
                at = np.isin(np.arange(len(self)), self._rows[entries][wrong[mine]])
                raise self.cell_error(
                    self._attributes[index].name, at, "which is not a number. Fix it."
                )
            unknown = unknown or code_of.get("?", -1) in mine
            rows.append(self._rows[entries])
            values.append(numbers[mine] if level is None else mine == code_of.get(level, -1))
        if unknown:
            self.note("unknown_inputs", "inputs that are `?` are read as 0.")
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        parts = (np.concatenate(values, dtype=np.float32), np.concatenate(rows), starts)
        return sparse.csc_array(parts, shape=(len(self), len(features))).tocsr()


def _dense_rows(path: pathlib.Path, lines: Iterable[tuple[int, str]], width: int) -> Iterator[Row]:
    for number, line in lines:
        cells = _split_cells(line, width)
        if len(cells) != width and cells[width:] != [""]:
            raise InputError(
                f"{path}, line {number}: {len(cells)} values for {width} attributes. Fix the line, "
                "quote values that hold a comma, and leave out instance weights."
            )
        yield number, cells[:width]


def _check_levels(frame: Frame, name: str, levels: list[str]) -> None:
    cells = frame.stored(name) if isinstance(frame, _SparseFrame) else frame.verbatim(name)
    if stray := {value.strip() for value in cells.unique().to_pylist()} - {*levels, "?"}:
        values, codes = frame.distinct(name)
        wrong = np.array([value in stray for value in values])[codes]
        raise frame.cell_error(
            name, wrong, "and its @attribute allows {levels}. Fix either.", levels=listing(levels)
        )


def _is_unknown(line: str, index: int, width: int) -> bool:
    """Whether the row has a bare ? for the attribute at `index`."""
    if line[0] != "{":
        return _raw_cells(line, width)[index].strip() == "?"
    tokens = _TOKEN.findall(line[1:-1])
    return (index, "?") in zip(map(int, tokens[::2]), tokens[1::2], strict=True)


def _unknown_rows(content: bytes, frame: Frame, index: int) -> NDArray[Any]:
    lines, width = content.split(b"\n"), len(frame.names.all)
    rows = _code_lines(lines[number - 1] for number in frame.lines)
    return np.array([_is_unknown(line, index, width) for _, line in rows])


def read(path: pathlib.Path, options: ReadOptions, expected: Sequence[str]) -> Frame:
    content, doubt, encoding = _files.read_text(path, options.encoding)
    lines = _code_lines(io.BytesIO(content))
    relation, attributes = _read_header(path, lines)
    first = list(itertools.islice(lines, 1))
    lines = itertools.chain(first, lines)
    if first and re.search(rb"\n[ \t]*\{", content):
        frame: Frame = _SparseFrame(path, lines, attributes, options)
    else:
        _files.MAX_COLUMNS.check(path, len(attributes))
        columns, numbers = transposed(_dense_rows(path, lines, len(attributes)), len(attributes))
        frame = Frame(
            path, {a.name: c for a, c in zip(attributes, columns, strict=True)}, numbers, options
        )
    for index, (name, kind, levels, allows_question_mark) in enumerate(attributes):
        if allows_question_mark:
            frame.unknown[name] = _unknown_rows(content, frame, index)
        if levels:
            _check_levels(frame, name, levels)
        if kind:
            frame.kinds[name] = kind
    frame.declared_labels = functools.partial(_declared_labels, path, relation, attributes, options)
    frame.typed, frame.doubt = set(frame.kinds), doubt
    frame.read_as("ARFF in {encoding}", encoding=encoding)
    return frame
