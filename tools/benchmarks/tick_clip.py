"""A humanoid that follows a clip: the whole tick, against a tuned script and against the network alone."""

from math import atan2, cos, sin

import harness
import numpy as np
from scipy.spatial.transform import Rotation
from tick_peer import ACTION_SCALE, bind_arrays
from tick_rig import PeerBus, Rig, make_policy, make_robot, make_samples

from rtcontrol.policy.clip import ANCHOR_ATTITUDE, BASE_ATTITUDE, JOINT_POSITIONS, AxisName, Clip, encode_table
from rtcontrol.policy.contract import Action, Contract, Group, Term
from rtcontrol.policy.file import Policy
from rtcontrol.policy.network import INPUT, OUTPUT
from rtcontrol.safety.phases import Phase
from rtcontrol.state import Floats32, Request

JOINTS = 29
RATE_HZ = 50
FRAMES = harness.usual_or_brief(100_000, 1000)  # The clip outlasts the measurement.
WAIST = slice(12, 15)
TERMS = [
    *(Term("clip_joint_position"), Term("clip_joint_velocity"), Term("clip_orientation_error")),
    *(Term("gyro"), Term("joint_position"), Term("joint_velocity"), Term("last_action")),
]


class TrackingLoop:
    """A tuned tracking script, with no guard and no log.

    It binds its arrays once, allocates no array, and computes the torso's attitude error with Python floats.
    """

    def __init__(self, policy: Policy, table: Floats32, bus: PeerBus) -> None:
        self._read = bus.read
        self._clip_joints = table[:, JOINT_POSITIONS:]
        self._clip_attitudes = table[:, ANCHOR_ATTITUDE : ANCHOR_ATTITUDE + 4]
        self._attitudes: list[list[float]] = []  # The clip's attitudes, turned to the robot's heading at the start.
        self._frame = 0
        self._input = np.zeros((1, policy.contract.inputs), np.float32)
        widths = [2 * JOINTS, 6, 3 + 2 * JOINTS]
        self._reference, self._error, self._sensors, self._last_action = np.split(self._input[0], np.cumsum(widths))
        self._bus_attitude = bus.state[:4]
        self._bus_sensors = bus.state[4:]
        self._bus_waist = bus.state[7:][WAIST]
        self._action = np.zeros(JOINTS, np.float32)
        self._scale = np.full(JOINTS, ACTION_SCALE, np.float32)
        self._targets = np.zeros(JOINTS, np.float32)
        self._run = policy.session.run_with_iobinding
        self._binding = bind_arrays(policy.session, {INPUT: self._input}, {OUTPUT: self._action[None]})

    def tick(self) -> Floats32:
        """Read the bus, run the network, and return the joints' targets."""
        self._read()
        # The torso's attitude is the base's, turned by the waist's joints about z, x and y.
        w, x, y, z = self._bus_attitude.tolist()
        yaw, roll, pitch = self._bus_waist.tolist()
        c = cos(yaw / 2)
        s = sin(yaw / 2)
        w, x, y, z = w * c - z * s, x * c + y * s, y * c - x * s, z * c + w * s
        c = cos(roll / 2)
        s = sin(roll / 2)
        w, x, y, z = w * c - x * s, x * c + w * s, y * c + z * s, z * c - y * s
        c = cos(pitch / 2)
        s = sin(pitch / 2)
        w, x, y, z = w * c - y * s, x * c - z * s, y * c + w * s, z * c + x * s
        if not self._frame:
            heading = Rotation.from_euler("z", atan2(2 * (x * y + w * z), 1 - 2 * (y * y + z * z)))
            turned = heading * Rotation.from_quat(self._clip_attitudes, scalar_first=True)
            self._attitudes = turned.as_quat(scalar_first=True).tolist()

        # The error is inverse(torso) x the clip's attitude. The policy sees the first two columns of its matrix.
        clip_w, clip_x, clip_y, clip_z = self._attitudes[self._frame]
        w, x, y, z = (
            w * clip_w + x * clip_x + y * clip_y + z * clip_z,
            w * clip_x - x * clip_w - y * clip_z + z * clip_y,
            w * clip_y + x * clip_z - y * clip_w - z * clip_x,
            w * clip_z - x * clip_y + y * clip_x - z * clip_w,
        )
        self._error[:] = (
            1 - 2 * (y * y + z * z),
            2 * (x * y - w * z),
            2 * (x * y + w * z),
            1 - 2 * (x * x + z * z),
            2 * (x * z - w * y),
            2 * (y * z + w * x),
        )
        self._reference[:] = self._clip_joints[self._frame]
        self._sensors[:] = self._bus_sensors
        self._frame += 1

        self._run(self._binding)
        self._last_action[:] = self._action
        np.multiply(self._action, self._scale, self._targets)
        return self._targets


def _policy() -> tuple[Policy, Floats32]:
    names = [f"j{k}" for k in range(JOINTS)]
    table = np.random.default_rng(2).normal(0, 0.1, (FRAMES, JOINT_POSITIONS + 2 * JOINTS)).astype(np.float32)
    for column in (ANCHOR_ATTITUDE, BASE_ATTITUDE):
        table[:, column : column + 4] = (1, 0, 0, 0)
    hinges: dict[str, AxisName] = {"j12": "z", "j13": "x", "j14": "y"}
    clip = Clip(FRAMES, FRAMES / RATE_HZ, names, anchor_joints=hinges, checksum=encode_table(table)[1])
    action = Action(scale=ACTION_SCALE)
    contract = Contract(
        rate_hz=RATE_HZ, joints=names, default=0.0, clip=clip, observation=[Group(TERMS)], action=action
    )
    return make_policy(contract, (512, 256, 128), table), table


def tracking() -> harness.Result:
    """Time BeyondMimic's G1: a 154-512-256-128-29 network, with three waist joints between the base and the torso."""
    policy, table = _policy()
    samples = make_samples(JOINTS)
    ours = Rig(make_robot(JOINTS, RATE_HZ), policy.contract, policy, samples, ())
    bus = PeerBus(samples, ())
    peer = TrackingLoop(policy, table, bus)
    loop = ours.loop
    loop.switch(0)
    loop.ask(Request.PLAY)
    for _ in range(2):  # These two ticks start the robot and choose the clip.
        ours.tick()
        bus.read()
    for _ in range(50):
        ours.tick()
        np.testing.assert_allclose(loop.signals.joint["target"][0], peer.tick(), atol=1e-5)
    ours.drain()
    sides = (ours.tick, peer.tick, ours.network_alone)
    times = harness.interleaved(*sides, calls=10, seconds=1.5, between=ours.drain)
    assert loop.modes.phase == Phase.CLIP_PLAYING
    return harness.compare(times[0], times[1], floor=times[2])
