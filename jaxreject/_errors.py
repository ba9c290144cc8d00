"""The ways a job can end that are no fault of the library."""

import difflib
import re
import warnings
from collections.abc import Collection, Iterable

# What a terminal obeys: control characters but tabs and line ends, and those that reorder text.
_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """A bad argument, file or folder. The message names the cause and the mend."""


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


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    near = difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0.7)
    return f" Did you mean {near[0]!r}?" if near else ""


def check_choice(kind: str, name: str, known: Collection[str]) -> None:
    """Refuses a name that is not among the known ones, and lists those."""
    if name not in known:
        raise InputError(
            f"Unknown {kind} {name!r}.{suggestion(name, known)} Choose from: {', '.join(known)}."
        )
