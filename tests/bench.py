"""A loop on a stepped clock, with a device whose joints go wherever they are told and whose faults a test sets."""

import itertools

import numpy as np

from rtcontrol.controller import Choice
from rtcontrol.events import Event
from rtcontrol.files import convert
from rtcontrol.loop.device import Device
from rtcontrol.loop.tick import Loop
from rtcontrol.pipeline import build_pipeline
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.network import INPUT
from rtcontrol.robot.schema import Robot
from rtcontrol.runtime.loading import header_of
from rtcontrol.settings import Settings
from rtcontrol.state import Drive, Mode, Request
from rtcontrol_tools.export.graph import Graph
from rtcontrol_tools.export.package import package

JOINTS = {"servo": "position", "motor": "pd", "bare": "torque"}
SERVO, MOTOR, BARE = range(3)


def linear_policy(contract, weight):
    contract = convert({"rate_hz": 50, **contract}, Contract, "test")
    graph = Graph(contract.inputs)
    return package(graph.finish(graph.linear(INPUT, weight, np.zeros(len(weight))), len(weight)), contract, "test")


def echo_policy(**contract):
    """Its action is the operator's command, so a test chooses what the network says."""
    table = {"joints": list(JOINTS), "observation": [{"terms": [{"source": "command"}]}], **contract}
    return linear_policy(table, np.eye(3))


class Bench(Device):
    def __init__(self, policy=None, joint=None, others=(), simulated=True, connect=lambda signals: None, **robot):
        shared = {"limits_rad": [-2, 2], "max_speed_rad_s": 5, "max_torque_nm": 30, "kp": 10, "kd": 1, "device": "bus"}
        poses = {"stand_rad": 0.5, "rest_rad": 1.0}
        joints = {name: {**shared, **poses, "drive": drive, **(joint or {})} for name, drive in JOINTS.items()}
        table = {"name": "bench", "rate_hz": 100, "timeout_s": 0.1, "joints": joints, "min_battery_v": 10, **robot}
        self.robot = convert({"stands": True, **table, "devices": {"bus": {"driver": "bench"}}}, Robot, "bench")
        contract = policy.contract if policy else Contract(rate_hz=50)
        choices = [Choice(str(k), p.contract if p else contract, p) for k, p in enumerate([policy, *others])]
        pipeline = build_pipeline(self.robot, choices, connect)
        self.signals = pipeline.signals
        self.reading = self.signals.reading[0]
        self.imu = self.signals.imu[0]
        self.output = self.signals.output[0]
        self.imu["accelerometer"] = 0, 0, 9.81
        self.time_ns = 10**9
        self.drive = Drive.OFF
        self.prepared = 0
        self.obeys = True
        self.answers = np.ones(3, bool)
        self.imu_answers = True
        self.notes = []
        self.records = []
        self.notices = []
        record = lambda data: self.records.append(bytes(data))  # noqa: E731
        self.loop = Loop(pipeline, {"bus": self}, self, record, self.post, simulated=simulated)
        self.modes = self.loop.modes

    def post(self, notice):
        self.notices.append(notice)
        if isinstance(notice, Event):
            self.notes.append(str(notice))

    def header(self, **settings):
        return header_of(Settings("bench", **settings), self.loop.pipeline, hanging=False)

    def now_ns(self):
        return self.time_ns

    def prepare(self):
        self.prepared += 1

    def collect(self, deadline_ns):
        if self.drive == Drive.ON and self.obeys:
            self.reading["position"] = self.output["position"]
        self.reading["stamp_ns"][self.answers] = self.time_ns
        if self.imu_answers:
            self.imu["stamp_ns"] = self.time_ns

    def send(self, drive):
        self.drive = drive

    def explain(self, status):
        return f"overloaded ({status})."

    def wait(self, seconds=0.01, request=None):
        """Returns the records of that stretch."""
        first = len(self.records)
        if request:
            self.loop.ask(request)
        for _ in range(round(seconds * 100)):
            self.time_ns += 10**7
            self.loop.tick(self.time_ns)
        return np.frombuffer(b"".join(self.records[first:]), self.signals.record_dtype())

    def reach(self, mode, command=(0, 0, 0)):
        self.loop.steer(command)
        steps = [(0.01, None), (0.5, Request.ARM), (2, None), (1, Request.RUN), (3, Request.PARK)]
        for seconds, request in steps[: mode + 1]:
            self.wait(0.5 if mode == Mode.LOWERING and request == Request.RUN else seconds, request)
            if self.modes.mode == mode:
                return self
        raise AssertionError(f"{self.modes.mode!r}: {self.notes}")


def modes_of(records):
    return [Mode(mode) for mode, _ in itertools.groupby(records["tick"]["mode"])]
