"""What an ARFF file declares: its attributes, and which of them are labels."""

import contextlib
import pathlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from defusedxml import ElementTree

from jaxreject._errors import InputError
from jaxreject.data import _limits
from jaxreject.data._names import Names, truth
from jaxreject.data._raw_table import Kind
from jaxreject.data._tables import check_unique

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CELL = re.compile(rf"\s*({QUOTED}|[^,]*?)\s*(,|$)")
_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_CODE = re.compile(rf"(?:{QUOTED}|[^%])*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


class Attribute(NamedTuple):
    """`levels` are the values of a nominal attribute. A string has no `kind` until it is seen."""

    name: str
    kind: Kind | None
    levels: list[str] | None = None


def unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def split_cells(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return text.split(",") if "," in text else text.split()
    cells = []
    for match in _CELL.finditer(text):
        cells.append(unquoted(match[1]))
        if not match[2]:
            break
    return cells


def code_lines(lines: Iterator[bytes]) -> Iterator[tuple[int, str]]:
    """The numbered lines without comments and blanks."""
    for number, raw in enumerate(lines, 1):
        line = raw.decode()
        if "%" in line and (code := _CODE.match(line)):
            line = code[0]
        if line := line.strip():
            yield number, line


def _attribute(line: str, place: str) -> Attribute:
    if match := _ATTRIBUTE.fullmatch(line):
        name, declared = unquoted(match[1]), match[2]
        if declared[0] == "{" and declared[-1] == "}":
            levels = [level.strip() for level in split_cells(declared[1:-1])]
            return Attribute(name, "number" if set(levels) <= {"0", "1"} else "category", levels)
        if re.match("numeric|real|integer", declared, re.IGNORECASE):
            return Attribute(name, "number")
        if re.match("string|date", declared, re.IGNORECASE):
            return Attribute(name, None)
    raise InputError(
        f"{place}: expected `@data`, or `@attribute NAME TYPE` with a type of numeric, string, "
        f"date or {{a,b}}; got {line!r:.80}. Quote a name that has spaces."
    )


def read_header(
    path: pathlib.Path, lines: Iterator[tuple[int, str]]
) -> tuple[str, list[Attribute]]:
    """The relation's name and the attributes. `lines` is left at the first row."""
    relation, attributes = "", []
    for number, line in lines:
        if line.lower().startswith("@relation"):
            relation = line
        elif line.lower() != "@data":
            attributes.append(_attribute(line, f"{path}, line {number}"))
            _limits.FEATURES.check(path, len(attributes))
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
        beside = [other for other in path.parent.iterdir() if other.suffix.lower() == ".xml"]
        alike = [o for o in beside if re.match(rf"{re.escape(o.stem)}(?![a-z])", path.name, re.I)]
        if not alike:
            return _sole_list(beside, names)
        xml = max(alike, key=lambda other: len(other.stem))
    found = {names.one(name, f"a label in {xml.name}") for name in _xml_labels(xml)}
    return [name for name in names.all if name in found]


def declared_labels(
    path: pathlib.Path, relation: str, attributes: list[Attribute], xml: str | None
) -> list[str]:
    """By MEKA's `-C n`, which counts from the end if negative, or by Mulan's XML file."""
    names = [attribute.name for attribute in attributes]
    if xml or not (meka := re.search(r"[\s:]-C\s*(-?\d+)", relation)):
        return _mulan_labels(path, Names(names, path, "attribute"), xml)
    count = int(meka[1])
    if not 0 < abs(count) < len(names):
        raise InputError(
            f"{path} declares -C {count} labels among {len(names)} attributes. Mend its @relation."
        )
    return names[:count] if count > 0 else names[count:]


def last_as_class(path: pathlib.Path, attributes: list[Attribute]) -> list[str]:
    """Weka's habit, unless the file ends as multi-label files do."""
    binary = [a.levels and None not in map(truth, a.levels) for a in attributes[-2:]]
    if attributes[-1].levels and not all(binary):
        return [attributes[-1].name]
    raise InputError(
        f"{path} does not say which attributes are labels. Put Mulan's XML file beside it or name "
        "it with --labels-xml, add MEKA's `-C n` to @relation, or name them with --label."
    )
