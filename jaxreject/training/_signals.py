"""Ctrl-C and SIGTERM as a request to stop after the current step."""

import signal
import threading
import time
from types import FrameType
from typing import Any

# Tools such as `timeout` send one signal twice: to the process, and to its group.
_REPEAT_SECONDS = 1.0


class StopRequest:
    """Within its `with`, notes a signal in place of dying of it. A second Ctrl-C ends at once."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._since = 0.0
        self._handlers: dict[int, Any] = {}

    def _note(self, number: int, _: FrameType | None) -> None:
        if not self.signal_number:
            self.signal_number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _REPEAT_SECONDS:
            raise KeyboardInterrupt

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            numbers = (signal.SIGINT, signal.SIGTERM)
            self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
