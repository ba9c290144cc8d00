"""Training progress: a bar on a terminal, and a few plain lines in a log."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import rich.console
import rich.progress

from jaxreject.cli._failures import echo

if TYPE_CHECKING:
    from jaxreject.training import Reported

_LOG_LINES = 10


@contextlib.contextmanager
def show_progress() -> Iterator[Callable[["Reported"], None]]:
    """A callback for `on_progress` that draws on standard error."""
    console = rich.console.Console(stderr=True, highlight=False)
    bar = rich.progress.Progress(console=console)
    task = bar.add_task("epoch 1", total=None)
    shown, logged = None, 0

    def update(progress: "Reported") -> None:
        nonlocal shown, logged
        bar.start()  # Not before the first step, so that a refusal is all that is printed.
        bar.update(task, completed=progress.step, total=progress.total_steps)
        if progress.epoch is not None and progress.epoch is not shown:
            shown = progress.epoch
            description = progress.caption()
            bar.update(task, description=description)
            due = _LOG_LINES * progress.step // progress.total_steps
            if not console.is_terminal and logged < due < _LOG_LINES:
                logged = due
                console.print(description)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


@contextlib.contextmanager
def show_each_in_turn() -> Iterator[tuple[Callable[[str], None], Callable[["Reported"], None]]]:
    """Callbacks for `on_message` and `on_progress`. Each message starts a new bar."""
    with contextlib.ExitStack() as bars:
        show = bars.enter_context(show_progress())

        def announce(message: str) -> None:
            nonlocal show
            bars.close()
            echo(message)
            show = bars.enter_context(show_progress())

        yield announce, lambda progress: show(progress)
