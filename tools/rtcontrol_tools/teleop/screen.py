"""Prints a run's output from a separate thread, so that a blocked terminal cannot delay the rest of the program."""

import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from types import TracebackType
from typing import TextIO

from rtcontrol.realtime import move_off_core
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.state import Mode
from rtcontrol_tools.teleop.keyboard import is_our_terminal
from rtcontrol_tools.teleop.status import status_line

FRAME_S = 0.2  # The time between two frames of the live view.
LINE_S = 2.0  # The time between two status lines.
CLOSE_S = 2.0  # How long to wait for a blocked terminal at the end.
DUMB_TERMINALS = ("dumb", "unknown")  # Values of TERM for a terminal whose cursor cannot be moved.
MAX_NOTES = 1000  # While this many messages are waiting, new ones are dropped. The log still has them all.


class Screen:
    """Prints a run's messages to standard error. It also shows the live view or, with no terminal, a status line."""

    def __init__(self) -> None:
        self._notes: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._supervisor: Supervisor | None = None
        self._thread = threading.Thread(target=self._work, name="screen", daemon=True)

    def __enter__(self) -> "Screen":
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._notes.put(None)
        self._thread.join(CLOSE_S)

    def say(self, note: str) -> None:
        """Queue a message. This never blocks."""
        if self._notes.qsize() < MAX_NOTES:
            self._notes.put(note)

    def follow(self, supervisor: Supervisor | None) -> None:
        """Begin to show this run's state."""
        self._supervisor = supervisor

    def _work(self) -> None:
        # This avoids sys.stderr, because Python cannot exit while a blocked thread holds its lock.
        with contextlib.suppress(OSError), open(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace") as file:
            self._show(file)

    def _show(self, file: TextIO) -> None:
        if is_our_terminal(2) and os.environ.get("TERM", "").lower() not in DUMB_TERMINALS:
            self._show_live_view(file)
        else:
            for item in self._items(LINE_S):
                if isinstance(item, str) or item.mode not in (Mode.OFF, Mode.FAULT):
                    print(item if isinstance(item, str) else status_line(item), file=file, flush=True)

    def _show_live_view(self, file: TextIO) -> None:
        # These are imported on this thread, while the loop's process is starting, and only if there is a terminal.
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        from rtcontrol_tools.teleop.view import live_view

        console = Console(file=file, force_terminal=True)
        live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
        with live:
            for item in self._items(FRAME_S):
                if isinstance(item, str):
                    console.print(Text(item), soft_wrap=True)
                else:
                    live.update(live_view(item, console.height - 1), refresh=True)

    def _items(self, period_s: float) -> Iterator[str | Supervisor]:
        """Yield each message as it comes, and the run's supervisor once in every period."""
        due = time.monotonic() + period_s
        while True:
            try:
                if (note := self._notes.get(timeout=max(due - time.monotonic(), 0))) is None:
                    return
                yield note
            except queue.Empty:
                if (supervisor := self._supervisor) and supervisor.latest is not None:
                    move_off_core(supervisor.core)
                    yield supervisor
                due = time.monotonic() + period_s
