"""A calibration is never left unused, and never overrides an edit, without an objection to arming."""

import shutil
import tomllib

import pytest
import tomli_w

from rtcontrol.policy.contract import Contract
from rtcontrol.robot.file import load_robot, read_robot_file
from rtcontrol.robot.joint_specs import joint_specs
from rtcontrol.robot.objections import calibration_notice, objections_to_arming
from rtcontrol_tools.bringup.file_checks import check_robot_file

ROBOT = """rate_hz = 100
[devices.bus]
driver = "can"
[every_joint]
device = "bus"
drive = "pd"
limits_rad = [-1, 1]
max_speed_rad_s = 20
max_torque_nm = 10
kp = 30
kd = 1
[joints]
hip = { id = 1 }
knee = { id = 2 }
"""
# As release 0.1 wrote it.
CALIBRATION = """format = 1
robot = "dog"
imu_mounting_rpy_rad = [0.0, 0.0, 0.0]
joints.hip = { actuator = "bus/1", sign = 1, zero_rad = 0.001 }
joints.knee = { actuator = "bus/2", sign = -1, zero_rad = 0.3 }
"""


@pytest.fixture
def dog(tmp_path):
    (tmp_path / "dog.calibration.toml").write_text(CALIBRATION)
    (tmp_path / "dog.toml").write_text(ROBOT)
    return tmp_path / "dog.toml"


def objections(path):
    return " ".join(objections_to_arming(load_robot(path)))


def test_the_notice_names_the_calibration_or_says_that_there_is_none(dog):
    assert "dog.calibration.toml" in calibration_notice(load_robot(dog)) and not objections(dog)
    dog.with_suffix(".calibration.toml").unlink()
    assert "No calibration" in calibration_notice(load_robot(dog)) and not objections(dog)


@pytest.mark.parametrize("move", [shutil.copy, shutil.move])
def test_a_copied_or_renamed_file_must_say_which_calibration_it_means(dog, move):
    move(dog, soft := dog.with_name("soft.toml"))
    assert 'calibration = "dog.calibration.toml"' in objections(soft)
    for line, sign in (('calibration = "dog.calibration.toml"', -1), ('calibration = "None"', 1)):
        soft.write_text(f"{line}\n{ROBOT}")
        assert (objections(soft), load_robot(soft).joints["knee"].sign) == ("", sign)
    soft.write_text(f'calibration = "gone.calibration.toml"\n{ROBOT}')
    assert "does not exist" in objections(soft)


def test_another_robots_calibration_in_the_folder_is_no_objection(dog):
    (cat := dog.with_name("cat.toml")).write_text(ROBOT.replace("knee", "tail"))
    assert not objections(cat)


@pytest.mark.parametrize("beside", ["the link", "the target", "both"])
def test_a_linked_robot_file_finds_its_calibration(dog, tmp_path, beside):
    (folder := tmp_path / "elsewhere").mkdir()
    (link := folder / "dog.toml").symlink_to(dog)
    if beside == "the link":
        shutil.move(tmp_path / "dog.calibration.toml", folder)
    elif beside == "both":
        (folder / "dog.calibration.toml").write_text(CALIBRATION.replace("0.3", "0.5"))
    assert load_robot(link).joints["knee"].sign == -1
    assert ("two different calibrations" in objections(link)) == (beside == "both")


def test_a_dangling_link_is_an_objection(dog):
    (path := dog.with_suffix(".calibration.toml")).unlink()
    path.symlink_to("unmounted/dog.calibration.toml")
    assert "unmounted/dog.calibration.toml, which does not exist" in objections(dog)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("id = 1", "id = 1, sign = -1", "joints.hip.sign"),
        ("id = 2", "id = 2, sign = 1", "joints.knee.sign"),
        ("id = 1", "id = 1, zero_rad = 0.5", "joints.hip.zero_rad"),
        ("[joints]", "[imu]\nmounting_rpy_rad = [0, 0, 1.57]\n[joints]", "imu.mounting_rpy_rad"),
        ("id = 2", "id = 2, sign = -1, zero_rad = 0.31", None),
    ],
)
def test_a_value_that_the_calibration_overrides_is_an_objection(dog, old, new, said):
    dog.write_text(ROBOT.replace(old, new))
    assert said in objections(dog) if said else not objections(dog)


def test_guesses_from_before_the_calibration_are_replaced_but_later_edits_are_objections(dog):
    guessed = ROBOT.replace("id = 1", "id = 1, sign = -1")
    dog.write_text(guessed)
    recorded = tomllib.loads(CALIBRATION) | {"replaced": read_robot_file(dog)[1]}
    dog.with_suffix(".calibration.toml").write_text(tomli_w.dumps(recorded))
    assert not objections(dog)
    dog.write_text(guessed.replace("id = 1", "id = 3").replace("id = 2", "id = 1").replace("id = 3", "id = 2"))
    assert "joints.hip.actuator" in objections(dog)


def test_a_joint_with_no_kp_is_an_objection_and_one_with_no_kd_still_damps(dog):
    dog.write_text(ROBOT.replace("id = 1", "id = 1, kp = 0").replace("id = 2", "id = 2, kd = 0"))
    assert "kp is 0 at hip." in objections(dog)
    assert joint_specs(load_robot(dog))["stop_kd"].tolist() == [1, 10 / 20]
    dog.write_text(ROBOT.replace("id = 2", "id = 2, stop_kd = 3"))
    assert joint_specs(load_robot(dog))["stop_kd"].tolist() == [1, 3]


def test_a_real_robot_arms_only_with_a_calibration_or_a_file_that_says_it_needs_none(dog):
    def real_objections(path):
        return " ".join(objections_to_arming(load_robot(path), is_real=True))

    assert not real_objections(dog)
    (folder := dog.parent / "elsewhere").mkdir()
    copy = folder / "dog.toml"
    copy.write_text(ROBOT)
    assert "put this robot's dog.calibration.toml beside" in real_objections(copy) and not objections(copy)
    findings = check_robot_file(load_robot(copy), Contract(rate_hz=100), is_real=True)
    assert [finding.cause for finding in findings if finding.severity == "problem"] == ["set_up"]
    copy.write_text(f'calibration = "none"\n{ROBOT}')
    assert not real_objections(copy)
    copy.write_text(ROBOT)
    shutil.copy(dog.with_suffix(".calibration.toml"), folder)
    assert (real_objections(copy), load_robot(copy).joints["knee"].sign) == ("", -1)
