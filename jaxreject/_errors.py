"""Errors and notes: what the library tells a user, with the options that fix it."""

import contextlib
import dataclasses
import difflib
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Self

# What a terminal obeys: control characters but tabs and line ends, and those that reorder text.
_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {c: f"\\{c}" for c in "\\`*_[]|~$"}
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # At the start of a line of a table, these would be arguments of the `\\` before.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def _as_keyword(name: str, value: str) -> str:
    if not value:
        return f"`{name}`"
    return f"`{name}={value if re.fullmatch(r'[-.0-9]+', value) else repr(value)}`"


# Not a context variable, which the threads that decode pictures would not inherit.
_spellings: list[Callable[[str, str], str]] = [_as_keyword]


@contextlib.contextmanager
def spelling_options(spell: Callable[[str, str], str]) -> Iterator[None]:
    """Within it, messages show an option as `spell(name, value)`, where the value may be empty."""
    _spellings.append(spell)
    try:
        yield
    finally:
        _spellings.pop()


@dataclasses.dataclass(frozen=True)
class Option:
    """A setting by its name in Python. Its format specification is the value to give it."""

    name: str

    def __format__(self, value: str) -> str:
        return _spellings[-1](self.name, value)


class _Options(list[str]):
    """A template's `option`, which lists those that are asked of it."""

    def __getattribute__(self, name: str) -> Option:
        list.append(self, name)
        return Option(name)


class Message(str):
    """Text that keeps the values that it was made from, and the options that it names.

    In the template, `{option.label}` is an option and `{option.method:ce}` one with a value. A
    value may be an `Option` too. Users' text goes in the values, since it may hold braces.

    Examples:
        >>> Message("There is no column {name!r}. Check {option.label}.", name="y")
        "There is no column 'y'. Check `label`."
    """

    values: dict[str, Any]
    options: tuple[str, ...]

    def __new__(cls, template: str, /, **values: Any) -> Self:
        named = _Options()
        self = super().__new__(cls, template.format(option=named, **values))
        given = [value.name for value in values.values() if isinstance(value, Option)]
        inner = [name for value in values.values() for name in _options_of(value)]
        self.values, self.options = values, tuple(dict.fromkeys([*named, *given, *inner]))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str.__new__, (type(self), str(self)), vars(self)


class Note(Message):
    """A finding about the data or the result. Programs read its `code` and `values`."""

    code: str

    def __new__(cls, code: str, template: str, /, **values: Any) -> Self:
        self = super().__new__(cls, template, **values)
        self.code = code
        return self


class InputError(ValueError):
    """A bad argument, file or folder. The message names the cause and how to fix it."""

    @property
    def options(self) -> tuple[str, ...]:
        """The settings that the message names, by their names in Python."""
        return _options_of(self.args[0]) if self.args else ()


class ShapeError(InputError):
    """An array of the wrong shape or dtype."""


def input_error(template: str, /, **values: Any) -> InputError:
    """An error whose `Message` is made from these."""
    return InputError(Message(template, **values))


def _options_of(value: object) -> tuple[str, ...]:
    return value.options if isinstance(value, Message | InputError) else ()


class NoteWarning(UserWarning):
    """What a command prints about the data or the result, for a caller in Python."""


def warn_of_notes(notes: Iterable[str], stacklevel: int = 2) -> None:
    for note in notes:
        warnings.warn(note, NoteWarning, stacklevel=stacklevel + 1)


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, and was saved first."""

    def __init__(self, signal_number: int, step: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. Repeat the command to resume.")
        self.exit_status = 128 + signal_number


def printable(text: str) -> str:
    """`text` for a terminal, with each control character spelled as Python does."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def as_markdown(text: str) -> str:
    """`text` for a cell of a Markdown table, in which it stays text."""
    return one_line(text).translate(str.maketrans(_MARKDOWN))


def as_latex(text: str) -> str:
    """The same for LaTeX."""
    escaped = one_line(text).translate(str.maketrans(_LATEX))
    return re.sub(r"^[-+](?=\d)", r"$\g<0>$", re.sub("-(?=-)", "-{}", escaped))


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    near = difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0.7)
    return f" Did you mean {near[0]!r}?" if near else ""


def check_choice(kind: str | Option, name: str, known: Collection[str]) -> None:
    """Refuses a name that is not among the known ones, and lists those."""
    if name not in known:
        near, choices = suggestion(name, known), ", ".join(known)
        template = "Unknown {kind} {name!r}.{near} Choose from: {choices}."
        raise input_error(template, kind=kind, name=name, near=near, choices=choices)
