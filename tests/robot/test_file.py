import subprocess
import sys

import pytest

from rtcontrol.errors import InputError
from rtcontrol.policy.contract import Contract, Held
from rtcontrol.robot.file import load_robot
from rtcontrol.sim.bare_model import robot_from_mjcf

GOOD = """name = "pendulum"
rate_hz = 100
[every_joint]
drive = "pd"
max_speed_rad_s = 10
max_torque_nm = 5
kd = 0.5
[joints.knee]
limits_rad = [-1, 1.5]
kp = 20
[chains.leg]
links = [{ joint = "knee", a_m = 0.2 }]
"""


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("kp = 20", "kpp = 20", ["joints.knee", "'kpp'", "Did you mean 'kp'"]),
        ("rate_hz", "rate", ["Did you mean 'rate_hz'"]),
        ("[every_joint]", "[every_joints]", ["Did you mean 'every_joint'"]),
        ("[joints.knee]", "[joint.knee]", ["Did you mean 'joints'"]),
        ('"pd"', '"torqe"', ["Did you mean 'torque'"]),
        ("[-1, 1.5]", "[1.5, -1]", ["joints.knee", "lower limit first"]),
        ("[-1, 1.5]", "[-60, 90]", ["joints.knee", "degrees", "-1.0472"]),
        ("kp = 20", "kp = 20\nzero_rad = 45", ["zero_rad", "degrees"]),
        ("kp = 20", "kp = 20\nstand_rad = 2", ["stand_rad", "within limits_rad"]),
        ("kp = 20", "kp = nan", ["joints.knee.kp", "finite"]),
        ("kp = 20", "kp = -1", ["joints.knee.kp", "found -1"]),
        ("kp = 20", 'kp = "20"', ["joints.knee.kp", "found '20'"]),
        ("max_torque_nm = 5", 'max_torque_nm = "5"', ["joints.knee.max_torque_nm", "without quotes"]),
        ("kp = 20", 'kp = 20\nsign = "-1"', ["joints.knee.sign", "without quotes"]),
        ("kp = 20", "", ["joints.knee", "`kp`"]),
        ("kp = 20", "kp = 2,5", ["line 10"]),
        ("kp = 20", "kp = 20\nKP = 30", ["joints.knee", "twice"]),
        ("kp = 20", "kp = 20\nsign = 0", ["joints.knee.sign"]),
        ("kp = 20", 'kp = 20\ndevice = "bus"', ["knee", "unknown device 'bus'"]),
        ("rate_hz = 100", "rate_hz = 25", ["Raise rate_hz to 50"]),
        ("rate_hz = 100", "rate_hz = 100\nmax_tilt_rad = 50", ["max_tilt_rad", "degrees"]),
        ("rate_hz = 100", "rate_hz = 100\nformat = 2\nwings = 2", ["format 2", "Upgrade"]),
        ('joint = "knee"', 'joint = "kne"', ["chains.leg", "Did you mean 'knee'"]),
        ("a_m = 0.2", "a_m = 200", ["chains.leg.links[0]", "millimetres"]),
        ("rate_hz = 100", "rate_hz = " + "[" * 5000, ["nested"]),
        ("rate_hz = 100", "#" * (2 << 20), ["limit"]),
        ("", "", ["needs a model"]),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(cli, tmp_path, old, new, words):
    path = tmp_path / "robot.toml"
    path.write_text(GOOD.replace(old, new))
    result = cli("run", path, "--fast", "--json")
    assert (result.status, result.out) == (2, "")
    for word in ["robot.toml", *words]:
        assert word in result.err


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + GOOD,
        GOOD.replace("\n", "\r\n\r\n"),
        GOOD.replace("kp =", "Kp =").replace('"pd"', '"PD"').replace("[joints.", "[Joints."),
    ],
    ids=["bom", "crlf", "case"],
)
def test_files_as_people_save_them(tmp_path, text):
    path = tmp_path / "robot.toml"
    path.write_text(GOOD)
    clean = load_robot(path)
    path.write_bytes(text.encode())
    assert load_robot(path) == clean
    assert (clean.joints["knee"].kp, clean.joints["knee"].kd) == (20, 0.5)


def test_an_unknown_robot_gets_the_nearest_name(cli):
    result = cli("run", "khr3", "--fast")
    assert result.status == 2 and "Did you mean 'khr3hv'" in result.err


def test_the_schemas_survive_the_garbage_collector():
    """msgspec 0.23 crashes on some unions, but only if a collection happens to meet them."""
    code = "import gc, msgspec, rtcontrol.runtime.pipes as p; gc.set_threshold(1); msgspec.msgpack.Decoder(p.Message)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_bare_models_motor_that_nothing_would_hold_is_refused(tmp_path):
    body = '<body><joint name="{}"/><geom size="0.1"/></body>'.format
    motors = '<motor joint="knee"/><motor joint="arm"/>'
    (tmp_path / "m.xml").write_text(
        f"<mujoco><worldbody>{body('knee')}{body('arm')}</worldbody><actuator>{motors}</actuator></mujoco>"
    )
    with pytest.raises(InputError, match=r"does not drive arm.*\[held\]"):
        robot_from_mjcf(tmp_path / "m.xml", Contract(rate_hz=50, joints=["knee"], kp=10.0))
    held = Contract(rate_hz=50, joints=["knee"], kp=10.0, held={"arm": Held(0.0, kp=5.0)})
    assert robot_from_mjcf(tmp_path / "m.xml", held).joints["arm"].kp == 5


@pytest.mark.parametrize("name", ["Scene.XML", "scene.mjcf"])
def test_a_model_with_another_ending_finds_its_includes_and_meshes(cli, tmp_path, name):
    (tmp_path / "toe.obj").write_text("v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    (tmp_path / "leg.xml").write_text(
        '<mujoco><asset><mesh file="toe.obj"/></asset><worldbody><body pos="0 0 1">'
        '<joint name="knee"/><geom type="mesh" mesh="toe"/></body></worldbody></mujoco>'
    )
    (tmp_path / name).write_text('<mujoco><include file="leg.xml"/></mujoco>')
    result = cli("run", tmp_path / name, "--fast", "--seconds", 0.1, "--json")
    assert (result.status, result.json["ticks"]) == (0, 5)


def test_a_top_level_key_that_is_added_at_the_end_of_the_file_is_told_where_to_go(cli, tmp_path):
    path = tmp_path / "duck.toml"
    assert cli("init", "open-duck-mini", "-o", path).status == 0
    path.write_text(path.read_text() + 'policy = "walk.onnx"\n')
    assert "policy is inside the table [joints]. Move that line above" in cli("doctor", path).err
