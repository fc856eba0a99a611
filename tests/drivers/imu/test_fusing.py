"""The fault suite of the IMUs. Each runs on a whole emulated robot."""

import json
import math
import tomllib

import numpy as np
import pytest
from drivers.bench import Bench, every_rig, robot_file
from drivers.imu.stand import Stand

from rtcontrol.errors import RunError
from rtcontrol.robot.file import BUNDLED, load_robot
from rtcontrol.state import Drive, Mode, Request

DEVICES = {  # The IMUs that compute their own attitude.
    "hipnuc": {"driver": "hipnuc", "baud": 921600},
    "bno055": {"driver": "bno055", "address": 0x29},
    "witmotion": {"driver": "witmotion", "baud": 230400},
}
EVERY_IMU = {**DEVICES, "bmi088": {"driver": "bmi088"}, "mpu6050": {"driver": "mpu6050", "address": 0x69}}
SERIAL = ("hipnuc", "witmotion")
RIG = next(rig for rig in every_rig() if rig.device["driver"] == "dynamixel")
STRIKE_S = 3.0


@pytest.fixture(params=EVERY_IMU)
def device(request):
    return EVERY_IMU[request.param]


@pytest.fixture
def bench(device, tmp_path):
    made = []

    def make(faults):
        devices = {"imu": device | {"faults": {"from_s": STRIKE_S, **faults}}, "bus": RIG.device}
        made.append(Bench(robot_file(tmp_path, RIG, devices=devices)).arm())
        made[-1].run(STRIKE_S - made[-1].now_s - 0.01)
        assert made[-1].modes.fault is None
        return made[-1]

    yield make
    for each in made:
        each.close()


def quadruped(folder, device, imu=""):
    """mx64quad with another IMU."""
    text = (BUNDLED / "mx64quad.toml").read_text().replace("mx64quad.xml", str(BUNDLED / "mx64quad.xml"))
    text = text.replace('driver = "bmi088"', "\n".join(f"{k} = {json.dumps(v)}" for k, v in device.items()))
    (folder / "quad.toml").write_text(text.replace("[imu]", f"[imu]\n{imu}"))
    return folder / "quad.toml"


@pytest.mark.parametrize("device", DEVICES, indirect=True)
def test_its_own_attitude_is_the_default(device, tmp_path):
    assert load_robot(quadruped(tmp_path, device)).imu.attitude == "device"
    assert load_robot(quadruped(tmp_path, device, 'Attitude = "estimated"')).imu.attitude == "estimated"


@pytest.mark.parametrize("device", [*DEVICES, "mpu6050"], indirect=True)
def test_a_turned_sensor_gives_the_true_tilt_and_turning_rate(device, tmp_path):
    b = Bench(quadruped(tmp_path, device, "mounting_rpy_rad = [1.5708, 0.3, -1.5708]"))
    b.world.lift()
    b.world.hold(True)
    b.run(3.0)
    hook = b.world.batch.bind("mocap_quat")[0, b.world.hook]
    axis = np.array([0.6, 0.8, 0])
    rate_rad_s = 0.5
    start_s = b.now_s
    while (angle := rate_rad_s * (b.now_s - start_s)) < 0.6:
        hook[:] = math.cos(angle / 2), *(math.sin(angle / 2) * axis)
        b.tick()
    down = [0.8 * math.sin(angle), -0.6 * math.sin(angle), -math.cos(angle)]
    assert b.signals.body["gravity"][0] == pytest.approx(down, abs=0.04)
    assert b.signals.body["gyro"][0] == pytest.approx(rate_rad_s * axis, abs=0.05)
    assert b.signals.body["accelerometer"][0] / -9.81 == pytest.approx(down, abs=0.04)
    b.close()


def test_scan_and_doctor_know_it(device, tmp_path, cli):
    robot = quadruped(tmp_path, device)
    lines = cli("scan", "--emulate", robot, "--baud", 1000000).out
    assert device.items() <= tomllib.loads(lines)["devices"]["imu"].items()
    assert 'In [imu]: device = "imu"' in lines
    result = cli("doctor", robot, "--emulate", "--move", "--json")
    assert result.status == 0, result.out
    assert "tilt" in json.loads(result.out)["checked"]


def test_glitches_are_counted_and_ridden_out(device, bench):
    detects_corruption = device["driver"] in DEVICES  # A six-axis I2C chip has no checksum.
    splits = device["driver"] in SERIAL
    b = bench({"drop_one_in": 20, "corrupt_one_in": 3 * detects_corruption, "split_one_in": 3 * splits})
    assert not b.signals.blocks["imu_errors"].any()
    for _ in range(round(1.5 / b.period_s)):
        b.tick()
        assert b.signals.body["gravity"][0] == pytest.approx([0, 0, -1], abs=0.03)
        assert abs(b.signals.body["gyro"]).max() < 0.2
    lost, corrupt, _ = b.signals.blocks["imu_errors"][0]
    assert b.modes.fault is None
    assert lost > 3
    assert corrupt > 3 or not detects_corruption


@pytest.mark.parametrize("fault", [{"silent": ["imu"]}, {"unplugged": True}, {"tripped": ["imu"]}], ids=str)
def test_a_lost_imu_stops_the_robot_until_it_is_armed_again(bench, fault):
    b = bench({**fault, "until_s": STRIKE_S + 0.3})
    b.run(b.timeout_s + 0.04)
    assert (b.modes.drive, "imu" in b.modes.fault) == (Drive.STOP, True)
    b.run(1.0)
    b.release()  # An IMU that has been reset is set up again only while the robot is limp.
    b.ask(Request.ACKNOWLEDGE)
    assert b.modes.mode == Mode.OFF, b.notes
    b.arm().run(0.3)
    assert b.modes.fault is None


def test_samples_that_waited_out_a_stall_do_not_hide_an_outage(bench):
    silent_from_s = STRIKE_S + 0.015
    b = bench({"silent": ["imu"], "from_s": silent_from_s})
    b.stall(0.8 * b.timeout_s)
    b.run(b.timeout_s, until=lambda: b.modes.fault)
    assert "imu" in b.modes.fault and b.now_s <= silent_from_s + b.timeout_s + 3 * b.period_s


def test_one_that_is_silent_from_the_start_is_named(device, tmp_path, cli):
    devices = {"bus": RIG.device, "imu": device | {"faults": {"silent": ["imu"]}}}
    result = cli("run", robot_file(tmp_path, RIG, devices=devices), "--emulate", "--fast")
    assert (result.status, "Rising" in result.err) == (1, False)
    assert "power" in result.err


def lag_s(device, faults):
    """Spin the sensor up steadily, and return how far the driver's angular rate lags behind the true one."""
    stand = Stand(**device, faults=faults)
    stand.device.prepare()
    slope_rad_s2 = 5.0
    errors = []
    for tick in range(100):
        stand.truth["gyro"][2] = slope_rad_s2 * 0.005 * tick
        if device["driver"] in SERIAL:  # A simulation does this before each of its steps.
            stand.device.link.pass_time(stand.time_ns)
        stand.run(1)
        errors.append(stand.truth["gyro"][2] - stand.imu["gyro"][2])
        assert stand.age_ms < 100
    return np.mean(errors[40:]) / slope_rad_s2


def test_an_imu_can_be_made_20_to_60_ms_late(device):
    own_lag_s = lag_s(device, {})
    for delay_s in (0.02, 0.04, 0.06):
        assert lag_s(device, {"delay_s": delay_s}) - own_lag_s == pytest.approx(delay_s, abs=0.004)


@pytest.mark.parametrize("device", ["bmi088", "mpu6050"], indirect=True)
def test_a_flipped_bit_reaches_the_loop_from_a_chip_with_no_checksum(device):
    stand = Stand(**device, faults={"corrupt_one_in": 2, "from_s": 2})
    worst_rad_s = []
    for _ in range(600):
        stand.run(1)
        worst_rad_s.append(abs(stand.imu["gyro"]).max())
    assert max(worst_rad_s[:150]) < 0.05 < 1 < max(worst_rad_s[400:])


def test_a_fault_with_no_effect_opens_but_does_not_arm(device):
    with pytest.raises(RunError, match="until_s is not after from_s"):
        Stand(**device, faults={"unplugged": True, "until_s": 0}).device.prepare()
    stand = Stand(**device, faults={"split_one_in": 3})
    if device["driver"] in SERIAL:
        stand.device.prepare()
    else:
        with pytest.raises(RunError, match=r"split_one_in has no effect.*Remove it"):
            stand.device.prepare()
