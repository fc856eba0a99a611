"""The part of arming that involves the devices. It comes before the state machine sees the request."""

from collections.abc import Callable, Sequence

import numpy as np

from rtcontrol.events import Code, Event, event
from rtcontrol.loop.device import Device, SupportNeededError, cause_of
from rtcontrol.loop.mailbox import Mailbox
from rtcontrol.robot.joint_specs import actuator_angles
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.modes import Modes
from rtcontrol.safety.phases import Phase
from rtcontrol.state import Floats, Request

# The requests before which the devices are set up, each with the phase in which it is valid.
NEED_SETUP = {
    (Request.ARM, Phase.OFF),
    (Request.PREPARE, Phase.OFF),
    (Request.CONFIRM_POSE, Phase.OFF),
    (Request.ACKNOWLEDGE, Phase.LIMP),
}


class ArmingGate:
    """Passes on a request to arm only if the set-up has no mistakes and every device has been prepared.

    A request that the gate refuses is not recorded in the tick, so a replay, which has no devices, needs no gate.
    """

    def __init__(
        self,
        robot: Robot,
        devices: Sequence[Device],
        modes: Modes,
        mailbox: Mailbox,
        read_devices: Callable[[], None],
        simulated: bool,
        objections: Sequence[str],
    ) -> None:
        """`objections` are mistakes in the set-up, any of which keeps the robot from being armed."""
        self._robot = robot
        self._devices = devices
        self._modes = modes
        self._mailbox = mailbox
        self._read_devices = read_devices
        self._simulated = simulated
        self._objections = objections
        # A callback that moves into the mailbox any requests that arrived while the devices were being set up.
        self.listen: Callable[[], object] = lambda: None
        # A callback that returns the actuators' angles in the pose that the operator has confirmed.
        self.known_pose: Callable[[], Floats] = self._power_up_pose

    def prepare(self) -> None:
        """Set every device up for arming. This may block, and it turns nothing on."""
        if self._modes.phase == Phase.LIMP and any(device.needs_traffic for device in self._devices):
            # Such a device may send a command only with its next request for readings. The command to go limp must not
            # wait while the other devices are set up.
            self._read_devices()
        for device in sorted(self._devices, key=lambda device: device.needs_traffic):
            device.prepare()

    def admit(self, request: Request) -> Event | None:
        """Get the devices ready for a request, if it needs that. Returns the reason to refuse it, if there is one."""
        if request == Request.START and not self._simulated:
            return event(Code.NOT_ARMED, event(Code.ARMING_SKIPPED))
        if (request, self._modes.phase) not in NEED_SETUP or self._modes.quitting:
            if request == Request.CONFIRM_POSE:
                return event(Code.DECLINED, event(Code.WRONG_PHASE, phase="not off"), outcome="confirmed")
            return None
        if request == Request.ARM and self._objections:
            return event(Code.NOT_ARMED, event(Code.WRONG_SETUP, text=" ".join(self._objections)))
        try:
            self.prepare()
            if request == Request.ARM:
                self._take_over(supported=False)
            self.listen()
            if request == Request.ARM and self._mailbox.has(Request.STOP, Request.PARK, Request.QUIT):
                return event(Code.DECLINED, event(Code.CALLED_OFF), outcome="armed")
            self._read_devices()  # Setting up took time, so the readings from before it are too old.
            if request == Request.CONFIRM_POSE:
                self._take_known_pose()
        except SupportNeededError as error:
            return event(Code.NOT_ARMED, event(Code.CONTROLLER_ACTIVE, name=str(error)))
        except Exception as error:
            return event(Code.NOT_READY, cause_of(error))
        return self._unknown_pose() if request in (Request.ARM, Request.PREPARE) else None

    def take_over_supported_robot(self) -> Event | None:
        """Release any built-in controller, now that the robot is supported. Returns why that failed, if it did."""
        if self._objections:  # Arming would be refused afterwards, so the built-in controller keeps running.
            return event(Code.NOT_ARMED, event(Code.WRONG_SETUP, text=" ".join(self._objections)))
        try:
            self.prepare()
            self._take_over(supported=True)
        except Exception as error:
            return event(Code.NOT_READY, cause_of(error))
        return None

    def _take_over(self, supported: bool) -> None:
        for device in self._devices:
            device.take_over(supported)

    def _take_known_pose(self) -> None:
        for device in self._devices:
            if device.needs_known_pose:
                device.take_known_pose(self.known_pose())

    def _power_up_pose(self) -> Floats:
        pose_rad = np.array([joint.power_up_angle_rad for joint in self._robot.joints.values()])
        return actuator_angles(self._robot, pose_rad)

    def _unknown_pose(self) -> Event | None:
        names = [name for device in self._devices for name in device.needs_known_pose]
        if not names:
            return None
        pose = ", ".join(f"{self._robot.joints[name].power_up_angle_rad:g}" for name in names)
        return event(Code.NOT_ARMED, event(Code.POSE_UNKNOWN, names=names, joints=", ".join(names), pose=f"{pose} rad"))
