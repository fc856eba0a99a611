"""Connections from a test bench (`bench.Bench`) to the control loop.

On hardware, the loop runs in a child process. Under fast emulation, it runs in the bench's process.
"""

import contextlib
import queue
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

from rtcontrol.errors import RunError
from rtcontrol.events import Ack, Event, Notice
from rtcontrol.log.header import Header
from rtcontrol.runtime.parallel_compile import parallel_compile
from rtcontrol.runtime.session import Session
from rtcontrol.runtime.supervisor import POLL_S, Supervisor
from rtcontrol.settings import Settings
from rtcontrol.state import Floats, Request

if TYPE_CHECKING:
    from rtcontrol.sim.world import World


class Link(Protocol):
    """A loop that takes requests and targets, and gives records."""

    header: Header
    events: list[Event]  # All that the loop has reported.
    world: "World | None"  # The simulated world behind emulated devices.

    def ask(self, request: Request) -> int:
        """Send a request, and return its id."""

    def answer(self, request_id: int) -> Ack | None:
        """Return the loop's answer to a request, if it has come."""

    def send_targets(self, rows: Floats) -> None:
        """Queue joint targets, of shape (ticks, joints)."""

    def has_backlog(self) -> bool:
        """Return whether there are records that `next_record` has not returned yet."""

    def next_record(self) -> bytes:
        """Return the record of the next tick, and wait for that tick if necessary."""


class SupervisedLink:
    """Runs the loop in a child process, like `rtcontrol run`. If either process fails, the other stops the robot."""

    world: "World | None" = None

    def __init__(self, settings: Settings) -> None:
        self.events: list[Event] = []
        self.supervisor = Supervisor(settings, on_event=self.events.append)
        self.header = self.supervisor.header
        self.ask = self.supervisor.ask
        self.answer = self.supervisor.answer
        self.send_targets = self.supervisor.send_targets
        self._records: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.supervisor.record_listeners.append(self._records.put)

    def has_backlog(self) -> bool:
        """See `Link`."""
        return not self._records.empty()

    def next_record(self) -> bytes:
        """See `Link`. Raises RunError if the loop has ended."""
        while self.supervisor.alive or self.has_backlog():
            with contextlib.suppress(queue.Empty):
                return self._records.get(timeout=POLL_S)
        raise RunError(self.supervisor.wait().fault or "the loop was told to end.")


class SteppedLink:
    """A loop in this process, on a simulator's clock. It ticks only when a record is asked for."""

    def __init__(self, settings: Settings) -> None:
        self.events: list[Event] = []
        self._acks: list[Ack] = []
        self._records: deque[bytes] = deque()
        self._requests = 0
        with parallel_compile(settings):
            self.session = Session(settings, lambda record: self._records.append(bytes(record)), post=self._keep)
        self.header = self.session.header()
        self.world = self.session.simulation.world if self.session.simulation else None

    def ask(self, request: Request) -> int:
        """See `Link`."""
        self._requests += 1
        self.session.loop.ask(request, self._requests)
        return self._requests

    def answer(self, request_id: int) -> Ack | None:
        """See `Link`."""
        return next((ack for ack in self._acks if ack.request_id == request_id), None)

    def send_targets(self, rows: Floats) -> None:
        """See `Link`."""
        self.session.loop.queue_targets(rows)

    def has_backlog(self) -> bool:
        """See `Link`."""
        return False

    def next_record(self) -> bytes:
        """See `Link`."""
        self.session.pacer.sleep()
        self.session.pacer.tick()
        return self._records.popleft()

    def _keep(self, notice: Notice) -> None:
        if isinstance(notice, Event):
            self.events.append(notice)
        elif isinstance(notice, Ack):
            self._acks.append(notice)


@contextlib.contextmanager
def open_link(settings: Settings) -> Iterator[Link]:
    """Start a loop with these settings, and end it when the block ends."""
    if settings.fast:
        stepped = SteppedLink(settings)
        with stepped.session:
            stepped.session.require_fast_enough_bus()
            stepped.session.pacer.start()
            yield stepped
    else:
        supervised = SupervisedLink(settings)
        with supervised.supervisor:
            yield supervised
