"""The loop, saved as it goes and when it is told to stop."""

import contextlib
from collections.abc import Callable, Iterator

from jaxreject import runs
from jaxreject._errors import InputError, Interrupted
from jaxreject.training import _hosts
from jaxreject.training._history import Reported
from jaxreject.training._loop import Loop
from jaxreject.training._signals import StopRequest


def _check_hosts_agree(identity: runs.Record) -> None:
    first, *others = _hosts.gather(identity)
    for host, other in enumerate(others, 1):
        if found := runs.differences(first, other):
            raise InputError(
                f"Host 0 (there) and host {host} (here) were given different runs: {found}. "
                "Give every host the same command and the same data."
            )


@contextlib.contextmanager
def claim(folder: runs.Folder, identity: runs.Record, **notes: object) -> Iterator[bool]:
    """`folder.claim` by the leader, for all hosts."""
    _check_hosts_agree(identity)
    with contextlib.ExitStack() as claimed:
        yield _hosts.on_leader(lambda: claimed.enter_context(folder.claim(identity, **notes)))


def run_with_checkpoints(
    loop: Loop, checkpoints: runs.Checkpoints, on_progress: Callable[[Reported], None]
) -> None:
    """Takes the loop's remaining steps. However that ends, no write is left in progress."""

    def save_and_wait() -> None:
        checkpoints.save(loop.step, loop.snapshot())
        checkpoints.wait()

    with StopRequest() as request:
        try:
            for progress in loop.steps():
                on_progress(progress)
                loop.wants_to_stop = bool(request.signal_number) or checkpoints.failed
                if loop.should_stop:
                    break
                if _hosts.is_leader() and checkpoints.due:
                    checkpoints.save(loop.step, loop.snapshot())
        except BaseException:
            with contextlib.suppress(FloatingPointError, OSError):  # The first fault matters.
                checkpoints.wait()
            raise
        loop.wait()
        _hosts.on_leader(save_and_wait)
        signal_number = max(_hosts.gather(request.signal_number))
    if signal_number:
        raise Interrupted(signal_number, loop.step)
