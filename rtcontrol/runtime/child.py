"""The loop's process as its parent sees it: starting it, and the parent's ends of the three pipes."""

import contextlib
import fcntl
import os
import sys
import termios
import threading
from collections import deque

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.realtime import PIPE_BYTES
from rtcontrol.runtime.launch import take_process
from rtcontrol.runtime.pipes import INPUT_HEAD, Inbox, Message, Order
from rtcontrol.settings import Settings

# An order is a message from the parent to the loop (see `pipes.Order`). A new steering command is held back while the
# pipe holds this many unread bytes or more, so that the pipe always has room for a stop request.
MAX_UNREAD_BYTES = 512


class LoopProcess:
    """Starts `rtcontrol.runtime.process`. Any thread may send. What is sent after the loop has ended is dropped."""

    def __init__(self, settings: Settings) -> None:
        self._inbox = Inbox()
        self._command: deque[Order] = deque(maxlen=1)  # The newest command, until it has been sent.
        self._command_lock = threading.Lock()
        self._input_lock = threading.Lock()

        waiting = take_process()
        self.process = waiting.process
        self._orders = waiting.orders
        self._inputs = waiting.inputs
        self._records = waiting.records
        waiting.begin(msgspec.json.encode(settings))

    def fileno(self) -> int:
        """Return the descriptor from which `receive` reads, for `select`."""
        return self._records

    def receive(self) -> list[bytes | Message] | None:
        """Wait for bytes from the loop, and return the records and messages that they complete. None at the end."""
        data = os.read(self._records, PIPE_BYTES)
        return list(self._inbox.feed(data)) if data else None

    def send(self, order: Order) -> None:
        """Send an order. This never blocks."""
        with contextlib.suppress(OSError):  # The loop has ended, or it is frozen and about to be killed.
            os.write(self._orders, msgspec.json.encode(order) + b"\n")

    def send_command(self, order: Order | None = None) -> None:
        """Send a command, unless too many earlier orders are unread. Call this again, with no order, to retry."""
        if order:
            self._command.append(order)
        if self._command and self._command_lock.acquire(blocking=False):
            try:
                # These errors mean that the loop has ended, or that another thread has just sent the command.
                with contextlib.suppress(OSError, ValueError, IndexError):
                    if self._unread_order_bytes() < MAX_UNREAD_BYTES:
                        self.send(self._command.pop())
            finally:
                self._command_lock.release()

    def send_input(self, index: int, at_ns: int, values: ArrayLike) -> None:
        """Send the values of the named input with this index. This blocks while the inputs' pipe is full."""
        data = INPUT_HEAD.pack(index, at_ns) + np.asarray(values, float).tobytes()
        with self._input_lock, contextlib.suppress(OSError):  # The loop has ended.
            while data:
                data = data[os.write(self._inputs, data) :]

    def is_dying(self) -> bool:
        """Return whether the process has begun to exit. Linux removes /proc/PID/exe before it frees the memory."""
        return sys.platform == "linux" and not os.path.exists(f"/proc/{self.process.pid}/exe")

    def close(self) -> None:
        """Wait for the process to end, and close the pipes."""
        self.process.wait()
        with self._input_lock:
            descriptors = (self._orders, self._inputs, self._records)
            self._orders = -1  # A late write must fail, and not reach a new file that has been given the same number.
            self._inputs = -1
        for descriptor in descriptors:
            os.close(descriptor)

    def _unread_order_bytes(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._orders, termios.FIONREAD, bytes(4)), sys.byteorder)
