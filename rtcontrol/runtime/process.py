"""The loop's own process. It has one thread, collects no garbage, and touches neither files nor the terminal."""

import gc
import os
import select
import signal
import sys
import time

import msgspec
import numpy as np

from rtcontrol.errors import InputError, RunError
from rtcontrol.events import Code, Event, event
from rtcontrol.loop.device import cause_of
from rtcontrol.realtime import ENDING_SIGNALS, PIPE_BYTES, claim_realtime, claim_spare_core
from rtcontrol.runtime.parallel_compile import parallel_compile
from rtcontrol.runtime.pipes import INPUT_HEAD, MANUAL_TARGETS, Done, Order, Outbox, Ready, Refused
from rtcontrol.runtime.session import Session
from rtcontrol.settings import Settings
from rtcontrol.signals import COLUMN_BYTES
from rtcontrol.state import Request

PARENT_SILENT_S = 10.0  # The parent sends a heartbeat twice a second. After this long without one, the robot parks.
FIRST_ORDER_POLL_S = 0.1  # While the loop waits for its first order, it looks for signals this often.
ORDER_BYTES = 1 << 16  # The most that is read of the orders' pipe before one tick.


class ParentLink:
    """Passes the parent's orders and inputs to the loop. It parks the robot on a signal, or if the parent is lost."""

    def __init__(self, orders_descriptor: int, inputs_descriptor: int) -> None:
        self._orders_descriptor = orders_descriptor
        self._poll = select.poll()
        self._poll.register(orders_descriptor, select.POLLIN)
        self._poll.register(inputs_descriptor, select.POLLIN)
        self._decoder = msgspec.json.Decoder(Order)
        self._partial_order = b""
        self._partial_input = b""
        self._heard_ns: int | None = None
        self._reason_to_park: Event | None = None
        for number in ENDING_SIGNALS:
            signal.signal(number, self._on_signal)

    def await_first_order(self) -> None:
        """Wait until an order arrives, an OS signal is caught, or the parent exits. Only then may the loop tick."""
        while not (self._reason_to_park or select.select([self._orders_descriptor], [], [], FIRST_ORDER_POLL_S)[0]):
            pass

    def pass_to(self, session: Session) -> None:
        """Pass on whatever has arrived since the last call. This never blocks."""
        now_ns = time.monotonic_ns()
        for descriptor, _ in self._poll.poll(0):
            is_orders = descriptor == self._orders_descriptor
            data = os.read(descriptor, ORDER_BYTES if is_orders else PIPE_BYTES // 4)
            if not data:
                self._poll.unregister(descriptor)
                self._reason_to_park = self._reason_to_park or event(Code.PARENT_LOST)
            elif is_orders:
                self._heard_ns = now_ns
                self._pass_orders(data, session)
            else:
                self._pass_inputs(data, session)

        self._heard_ns = self._heard_ns or now_ns
        if now_ns - self._heard_ns > PARENT_SILENT_S * 1e9:
            self._reason_to_park = self._reason_to_park or event(Code.PARENT_SILENT, seconds=PARENT_SILENT_S)
        loop = session.loop
        if self._reason_to_park and not (loop.modes.quitting or loop.mailbox.has(Request.QUIT)):
            session.post(event(Code.PARKING, self._reason_to_park))
            loop.ask(Request.QUIT)

    def _on_signal(self, number: int, frame: object) -> None:
        self._reason_to_park = event(Code.SIGNAL, name=signal.strsignal(number))

    def _pass_orders(self, data: bytes, session: Session) -> None:
        mailbox = session.loop.mailbox
        *lines, self._partial_order = (self._partial_order + data).split(b"\n")
        for order in map(self._decoder.decode, lines):
            if order.request:
                mailbox.ask(order.request, order.request_id)
            if order.switch is not None:
                mailbox.switch(order.switch, order.request_id)
            if order.tuning is not None:
                mailbox.tune(order.tuning)
            if order.command is not None:
                mailbox.steer(order.command, order.at_ns)
            if order.push is not None and session.simulation:
                session.simulation.push(*order.push)

    def _pass_inputs(self, data: bytes, session: Session) -> None:
        data = self._partial_input + data
        start = 0
        while start + INPUT_HEAD.size <= len(data):
            index, number = INPUT_HEAD.unpack_from(data, start)
            if index == MANUAL_TARGETS:
                count = number * len(session.robot.joints)
            else:
                count = session.signals.declared[session.settings.inputs[index]].width
            end = start + INPUT_HEAD.size + count * COLUMN_BYTES
            if end > len(data):
                break
            values = np.frombuffer(data, float, count, start + INPUT_HEAD.size)
            if index == MANUAL_TARGETS:
                session.loop.queue_targets(values.reshape(number, -1))
            else:
                session.loop.supply(session.settings.inputs[index], values, number)
            start = end
        self._partial_input = data[start:]


def main() -> None:
    """Run one session, with the pipes and the settings that `rtcontrol.runtime.launch` passes, and exit."""
    if settings_json := sys.stdin.buffer.readline():  # There is none if the parent has ended without making a run.
        _run(settings_json, *map(int, sys.argv[1:]))
    os._exit(0)  # Shutting the libraries down at real-time priority would hold the core for a long time.


def _run(settings_json: bytes, orders_descriptor: int, inputs_descriptor: int, outbox_descriptor: int) -> None:
    parent = ParentLink(orders_descriptor, inputs_descriptor)
    outbox = Outbox(outbox_descriptor)
    try:
        settings = msgspec.json.decode(settings_json, type=Settings)
        with parallel_compile(settings):
            session = Session(settings, outbox.record, post=outbox.post)
        with session:
            header = session.header()
            gc.collect()
            gc.freeze()
            gc.disable()
            core, advice = claim_realtime() if settings.backend == "hardware" else (claim_spare_core(), None)
            if advice:
                outbox.post(event(Code.NO_REALTIME, text=advice))
            rescues = [rescue for device in session.loop.devices if (rescue := device.rescue())]
            steered_values = [controller.steered_values for controller in session.loop.controllers]
            outbox.deliver(Ready(header, core, rescues, steered_values))
            parent.await_first_order()
            listen = session.loop.gate.listen = lambda: parent.pass_to(session)
            outcome = session.run(listen)
    except (InputError, RunError) as error:
        outbox.deliver(Refused(cause_of(error), isinstance(error, InputError)))
    else:
        # The parent may be stuck, so a signal must be able to end the wait for it.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        outbox.deliver(Done(outcome, int(session.signals.tick["index"][0]) + 1))
