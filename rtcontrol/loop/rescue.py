"""The rescue: the damping commands that the parent process sends to the motors if the loop has died."""

import contextlib
import pkgutil
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

RESCUE_S = 2.0  # For how long the damping is repeated.


class Rescue(msgspec.Struct, frozen=True):
    """A device's damping command, in a form that can be sent to the parent process.

    `opener` names a function, as "module:name", which is called with `arguments` and returns a context manager.
    Entering the context opens the bus, and gives a function that sends the command once. The opener's module must not
    import numba or onnxruntime.
    """

    opener: str
    arguments: dict[str, Any]
    opens_early: bool = False  # True to open the bus as the run begins. For a shareable bus that is slow to open.
    only_while: str | None = None  # The name of a signal. If that is 0 in the loop's last record, nothing is sent.

    def is_needed(self, last_record: Any) -> bool:
        """Return whether to send the command, given the loop's last record, which is None if it never ticked."""
        return not self.only_while or (last_record is not None and bool(last_record[self.only_while].any()))


class Rescuer:
    """Carries out the devices' rescues, in the parent process. Close it when the run has ended."""

    def __init__(self, rescues: Sequence[Rescue], period_s: float, say: Callable[[str], None]) -> None:
        """Import the openers, and open the `opens_early` buses now. There is no time for that once the loop dies."""
        self._rescues = rescues
        self._openers = [pkgutil.resolve_name(rescue.opener) for rescue in rescues]
        self._period_s = period_s
        self._say = say
        self._opened = contextlib.ExitStack()
        self._sends = [self._open(k) if rescue.opens_early else None for k, rescue in enumerate(rescues)]

    def run(self, last_record: Any = None) -> bool:
        """Repeat the command on every bus that can be opened, even if others fail. Returns whether any was opened."""
        with self._opened:
            sends = []
            for k, rescue in enumerate(self._rescues):
                if rescue.is_needed(last_record) and (send := self._sends[k] or self._open(k)):
                    sends.append(send)
            end = time.monotonic() + RESCUE_S
            while sends and time.monotonic() < end:
                for send in sends:
                    with contextlib.suppress(Exception):
                        send()
                time.sleep(self._period_s)
        return bool(sends)

    def send_on_open_buses(self, last_record: Any) -> None:
        """Send the commands once, on the buses that were opened early. The loop must be dead, or dying."""
        for rescue, send in zip(self._rescues, self._sends, strict=True):
            if send and rescue.is_needed(last_record):
                with contextlib.suppress(Exception):
                    send()

    def close(self) -> None:
        """Close the buses that were opened early."""
        self._opened.close()

    def _open(self, index: int) -> Callable[[], object] | None:
        try:
            opener = self._openers[index](**self._rescues[index].arguments)
            send: Callable[[], object] = self._opened.enter_context(opener)
        except Exception as error:
            self._say(f"Could not damp the motors, so cut their power: {error}")
            return None
        return send
