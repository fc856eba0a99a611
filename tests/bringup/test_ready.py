"""`rtcontrol init` for the ready robots, whose models the user supplies."""

from pathlib import Path

import pytest

from rtcontrol.robot.file import load_robot
from rtcontrol.robot.objections import objections_to_arming
from rtcontrol_tools.bringup.ready_robots import READY

BIPED = Path(__file__).parents[2] / "docs" / "examples" / "feetech-biped.xml"


def duck_like_model(folder):
    """Our example biped, with the Duck's names and with its two further head joints."""
    text = BIPED.read_text()
    text = text.replace('<body name="left_foot"', '<body name="foot_assembly"')
    text = text.replace('<body name="right_foot"', '<body name="foot_assembly_2"')
    further = "".join(f'<joint name="{name}" range="-1 1"/>' for name in ("neck_pitch", "head_roll"))
    (path := folder / "duck model.xml").write_text(
        text.replace('<joint name="head_yaw"', further + '<joint name="head_yaw"')
    )
    return path


@pytest.mark.parametrize("name", [path.stem for path in sorted(READY.glob("*.toml"))])
def test_each_ready_robot_is_complete_without_a_model(cli, tmp_path, name):
    assert cli("init", name, "-o", tmp_path / "mine.toml").status == 0
    robot = load_robot(tmp_path / "mine.toml")
    assert robot.model is None and robot.stands is not None and objections_to_arming(robot) == []
    assert bool(objections_to_arming(robot, is_real=True)) == (name == "open-duck-mini")  # Each has its own zeros.
    assert all(part.device in robot.devices for _, part in robot.parts)
    assert all("none" not in (joint.max_speed_rad_s, joint.max_torque_nm) for joint in robot.joints.values())


def test_the_duck_has_its_makers_ids_and_its_emulated_servos_answer_to_them(cli, tmp_path):
    path = tmp_path / "robots" / "duck.toml"
    assert cli("init", "open-duck-mini", "--model", duck_like_model(tmp_path), "-o", path).status == 0
    robot = load_robot(path)
    assert (robot.model, robot.imu.site, list(robot.legs)) == ("../duck model.xml", "imu", robot.feet)
    ids = [20, 21, 22, 23, 24, 30, 31, 32, 33, 10, 11, 12, 13, 14]
    assert [joint.id for joint in robot.joints.values()] == ids
    servos = cli("scan", "--emulate", path, "--baud", 1_000_000, "--json").json["devices"][0]
    assert sorted(actuator["id"] for actuator in servos["actuators"]) == sorted(ids)


def test_another_robots_model_is_refused(cli, tmp_path):
    result = cli("init", "open-duck-mini", "--model", BIPED, "-o", tmp_path / "duck.toml")
    assert result.status == 2 and "neck_pitch" in result.err and not list(tmp_path.iterdir())


def test_a_model_goes_only_with_a_ready_robot_and_a_wrong_name_lists_them(cli, tmp_path):
    assert "only with a ready robot" in cli("init", "laikago", "--model", BIPED, "-o", tmp_path / "a.toml").err
    assert "Did you mean 'open-duck-mini'" in cli("init", "open-duck-mimi", "-o", tmp_path / "a.toml").err


def test_doctor_expects_a_servo_with_a_lowered_p_register_to_be_soft(cli, tmp_path):
    path = tmp_path / "biped.toml"
    text = BIPED.with_suffix(".toml").read_text().replace('"feetech-biped.', f'"{BIPED.parent}/feetech-biped.')
    path.write_text(text.replace("id = 4,", "id = 4, settings.registers.p = 8,"))
    checkup = cli("doctor", path, "--emulate", "--move", "--json").json
    assert checkup["safe"] and checkup["joints"]["left_knee"]["gain"] == pytest.approx(1, abs=0.15)
    (warning,) = [finding for finding in checkup["findings"] if finding["cause"] == "policy_gains"]
    assert warning["parts"] == ["left_knee"]


def test_the_ducks_scan_reads_like_its_robot_file(cli, tmp_path):
    path = tmp_path / "duck.toml"
    assert cli("init", "open-duck-mini", "--model", duck_like_model(tmp_path), "-o", path).status == 0
    printed = cli("scan", "--emulate", path, "--baud", 1_000_000).out
    assert 'driver = "feetech"' in printed and "address = 0x28" in printed


def test_export_of_a_bare_network_with_14_outputs_names_the_ducks_spec(cli, tmp_path):
    import torch

    weights = {"mlp.0.weight": torch.zeros(14, 101), "mlp.0.bias": torch.zeros(14)}
    torch.save({"actor_state_dict": weights}, tmp_path / "model.pt")
    result = cli("export", tmp_path / "model.pt", "-o", tmp_path / "walk.onnx")
    assert result.status == 2 and "--spec NAME: open_duck_mini_v2." in result.err
