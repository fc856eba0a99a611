"""Clips from each kind of file. The answers come from closed forms, and from MuJoCo's kinematics."""

import json

import mujoco
import numpy as np
import onnx
import pytest
import yaml
from onnx import helper, numpy_helper

from rtcontrol.controller import Choice
from rtcontrol.pipeline import build_pipeline
from rtcontrol.policy.file import CLIP_KEY, METADATA_KEY
from rtcontrol.robot.frames import with_frames
from rtcontrol.runtime.loading import robot_or_model

MODEL = """<mujoco><compiler angle="radian"/><worldbody><body name="pelvis" pos="0 0 1"><freejoint/><geom size=".1"/>
<body name="leg" pos="0 0 -.2"><joint name="a" axis="0 1 0"/><geom size=".05"/></body>
<body name="waist" pos=".02 0 .1"><joint name="b" axis="0 0 1"/><geom size=".05"/>
<body name="torso" pos="0 .03 .2"><joint name="c" axis="1 0 0" pos="0 0 -.05"/><geom size=".05"/></body></body>
</body></worldbody></mujoco>"""
HEAD = 'rate_hz = 50\njoints = ["a", "b", "c"]\ndefault = 0.1\nkp = 20\nkd = 1\naction.scale = 1\n'
HEAD += 'network.normalizer = "none"\n'
CSV = '[clip]\nfile = "clip.csv"\nrate_hz = 30\norder = "xyzw"\njoints = ["c", "a", "b"]\n'
HINGES = 'anchor_joints = { b = "z", c = "x" }\n'
USUAL = ("clip_joint_position", "clip_joint_velocity", "clip_orientation_error")
RATES = np.array([0.3, -0.2, 0.5])  # Of the joints a, b and c, in rad/s.


def terms(*sources, more=""):
    listed = [source if "{" in source else f'{{ source = "{source}" }}' for source in sources]
    return f"[[observation]]\n{more}\nterms = [{', '.join(listed)}]\n"


def quaternion(yaw, pitch=0.0):
    result = np.zeros(4)
    mujoco.mju_euler2Quat(result, np.array([yaw, pitch, 0.0]), "zyx")
    return result


def motion(times_s):
    """MuJoCo's qpos: the robot leans by 0.2 rad, turns at 1.5 rad/s and moves along x at 0.4 m/s."""
    return np.array([[1 + 0.4 * t, 2, 0.9, *quaternion(2 + 1.5 * t, 0.2), *(RATES * t)] for t in times_s])


def bodies(qpos):
    model = mujoco.MjModel.from_xml_string(MODEL)
    data = mujoco.MjData(model)
    poses = []
    for row in qpos:
        data.qpos[:] = row
        mujoco.mj_kinematics(model, data)
        poses.append((data.xpos[1:].copy(), data.xquat[1:].copy(), data.xmat[-1].reshape(3, 3).copy()))
    return map(np.array, zip(*poses, strict=True))


def csv_text(rows=61):
    table = motion(np.arange(rows) / 30)[:, [0, 1, 2, 4, 5, 6, 3, 9, 7, 8]]
    table[1::2, 3:7] *= -1  # The same rotations.
    return "".join(",".join(f"{value:.8f}" for value in row) + "\n" for row in table)


def npz_arrays():
    qpos = motion(np.arange(101) / 50)
    positions, quaternions, _ = bodies(qpos)
    return {
        "joint_pos": qpos[:, 7:],
        "joint_vel": 0 * qpos[:, 7:] + RATES,
        "body_pos_w": positions,
        "body_quat_w": quaternions,
    }


def put_inside(desk, tables, **metadata):
    """Give net.onnx the input `time_step`, and an output for each table."""
    model = onnx.load(desk.folder / "net.onnx")
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("time_step", onnx.TensorProto.FLOAT, [1]))
    graph.node.append(helper.make_node("Cast", ["time_step"], ["row"], to=onnx.TensorProto.INT64))
    for name, table in tables.items():
        graph.initializer.append(numpy_helper.from_array(np.float32(table), f"all_{name}"))
        graph.node.append(helper.make_node("Gather", [f"all_{name}", "row"], [name]))
        graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, *table.shape[1:]]))
    helper.set_model_props(model, metadata)
    onnx.save(model, desk.folder / "net.onnx")


def observed(desk, policy, qpos, linear_velocity=(0, 0, 0)):
    """Run the real estimator and controller on these states, and return the observations."""
    (desk.folder / "model.xml").write_text(MODEL)
    robot = with_frames(robot_or_model(str(desk.folder / "model.xml"), policy.contract), policy.contract.frames)
    pipeline = build_pipeline(robot, [Choice("clip", policy.contract, policy)])
    signals = pipeline.signals
    controller = pipeline.controllers[0]
    controller.player.play_until(policy.contract.clip.frames)
    rows = []
    for tick, row in enumerate(qpos):
        signals.reading["position"] = row[7:]
        signals.imu["attitude"] = row[3:7]
        signals.imu["linear_velocity"] = linear_velocity
        signals.imu["stamp_ns"] = tick * 20_000_000
        pipeline.estimator.step()
        controller.step()
        rows.append(controller.observation[0].copy())
    return np.array(rows)


def gliding_robot():
    """It faces another way than the clip, has its waist bent, and moves forward at 0.3 m/s."""
    return np.array([[0.3 * np.cos(1) * t, 0.3 * np.sin(1) * t, 1, *quaternion(1), 0, 0.3, -0.2] for t in TIMES_S])


TIMES_S = np.arange(110) / 50  # The clip ends after 2 s.


def expected_errors():
    clip_positions, _, clip = bodies(motion(TIMES_S.clip(max=2)))
    positions, _, robot = bodies(gliding_robot())
    yaw = np.arctan2(robot[0, 1, 0], robot[0, 0, 0]) - np.arctan2(clip[0, 1, 0], clip[0, 0, 0])
    turn = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
    apart = (clip_positions[:, -1] - clip_positions[0, -1]) @ turn.T - (positions[:, -1] - positions[0, -1])
    return (robot.transpose(0, 2, 1) @ turn @ clip)[:, :, :2].reshape(-1, 6), np.einsum("tij,ti->tj", robot, apart)


@pytest.mark.parametrize("kind", ["csv", "npz by index", "npz by name", "mjlab", "holosoma", "deploy"])
def test_every_kind_of_file_gives_the_same_observations(desk, kind):
    desk.linear("net.onnx", 12, 3)
    arrays = npz_arrays()
    names = {"joint_names": ["a", "b", "c"], "body_names": ["pelvis", "leg", "waist", "torso"]}
    (desk.folder / "clip.csv").write_text(csv_text())
    np.savez(desk.folder / "clip.npz", fps=[50], **arrays, **names if kind == "npz by name" else {})
    npz = '[clip]\nfile = "clip.npz"\norder = "wxyz"\nanchor = "torso"\n'
    clip = {"csv": CSV + HINGES, "npz by index": npz + 'joints = "policy"\nanchor_index = 3\n', "npz by name": npz}
    spec = HEAD + clip.get(kind, '[clip]\nanchor = "torso"\n') + terms(*USUAL)
    if kind == "mjlab":
        metadata = {key: ",".join(value) for key, value in names.items()}
        metadata |= {
            "joint_stiffness": "20,20,20",
            "joint_damping": "1,1,1",
            "default_joint_pos": "0,0,0",
            "action_scale": "1",
        }
        put_inside(desk, arrays, anchor_body_name="torso", observation_names="command,motion_anchor_ori_b", **metadata)
        spec = "rate_hz = 50"
    elif kind == "holosoma":
        anchor = {
            "ref_pos_xyz": arrays.pop("body_pos_w")[:, 3],
            "ref_quat_xyzw": np.roll(arrays.pop("body_quat_w")[:, 3], -1, 1),
        }
        put_inside(desk, arrays | anchor, dof_names=json.dumps(names["joint_names"]), kp="20", kd="1")
    elif kind == "deploy":
        (desk.folder / "clip.csv").unlink()
        entry = {"params": {"command_name": "motion"}, "clip": None, "history_length": 1}
        deploy = {
            "joint_ids_map": [1, 2, 0],
            "step_dt": 0.02,
            "stiffness": [9] * 3,
            "damping": [1] * 3,
            "default_joint_pos": [0] * 3,
        }
        deploy["actions"] = {"JointPositionAction": {"clip": None, "scale": 1, "offset": [0] * 3}}
        deploy["observations"] = {
            name: entry | {"scale": [1] * 6} for name in ("motion_command", "motion_anchor_ori_b")
        }
        (desk.folder / "deploy.yaml").write_text(yaml.safe_dump(deploy, sort_keys=False))
        spec = 'motors = ["c", "a", "b"]\nnetwork.normalizer = "none"\n[clip]\n' + HINGES
    found = observed(desk, desk.policy("net.onnx", spec), gliding_robot(), (0.3, 0, 0))
    np.testing.assert_allclose(found[:, :3], np.outer(TIMES_S.clip(max=2), RATES), atol=1e-6)
    np.testing.assert_allclose(found[:, 3:6] - RATES, 0, atol=1e-5)
    np.testing.assert_allclose(found[:, 6:], expected_errors()[0], atol=1e-5)


def test_the_position_error_with_the_anchor_from_the_robots_kinematics(desk):
    desk.linear("net.onnx", 9, 3)
    (desk.folder / "clip.csv").write_text(csv_text())
    (desk.folder / "model.xml").write_text(MODEL)
    joint = 'drive = "pd"\nlimits_rad = [-3, 3]\nmax_speed_rad_s = 9\nmax_torque_nm = 9\nkp = 9\nkd = 1\n'
    robot = 'name = "r"\nrate_hz = 50\nmodel = "model.xml"\n' + "".join(f"[joints.{name}]\n{joint}" for name in "abc")
    (desk.folder / "robot.toml").write_text(robot)
    spec = HEAD + CSV + 'anchor = "torso"\n' + terms("clip_orientation_error", "clip_position_error")
    assert "clip.anchor_joints" in desk.refusal("net.onnx", spec)
    policy = desk.policy("net.onnx", spec, "--robot", desk.folder / "robot.toml")
    assert policy.contract.needs_linear_velocity
    found = observed(desk, policy, gliding_robot(), (0.3, 0, 0))
    np.testing.assert_allclose(found, np.hstack(expected_errors()), atol=1e-5)


@pytest.mark.parametrize("by", ["frame", "term"])
def test_a_window_of_frames_as_gmt_has_it(desk, by):
    ahead = np.array([-3, 1, 40])
    desk.linear("net.onnx", 11 * len(ahead), 3)
    qpos = motion(np.arange(61) / 30)
    np.savez(
        desk.folder / "clip.npz", fps=30, root_pos=qpos[:, :3], root_rot=qpos[:, [4, 5, 6, 3]], dof_pos=qpos[:, 7:]
    )
    window = ["clip_base_height", '{ source = "clip_base_rpy", pick = [0, 1] }', "clip_base_linear_velocity"]
    window += ['{ source = "clip_base_angular_velocity", pick = [2] }', "clip_joint_position", "clip_phase"]
    spec = HEAD + '[clip]\nfile = "clip.npz"\norder = "xyzw"\njoints = "policy"\n'
    spec += terms(*window, more=f'ahead = {ahead.tolist()}\nby = "{by}"')
    found = observed(desk, desk.policy("net.onnx", spec), gliding_robot())
    for tick in (0, 30, 109):
        frames = []
        for t in ((tick + ahead) / 50).clip(0, 2):
            yaw = 2 + 1.5 * t
            velocity = 0.4 * np.array([np.cos(yaw) * np.cos(0.2), -np.sin(yaw), np.cos(yaw) * np.sin(0.2)])
            frames.append([[0.9], [0, 0.2], velocity, [1.5 * np.cos(0.2)], RATES * t, [t / 2]])
        parts = frames if by == "frame" else zip(*frames, strict=True)
        np.testing.assert_allclose(found[tick], np.concatenate([each for part in parts for each in part]), atol=1e-5)


def test_a_policy_that_sees_only_the_phase(desk):
    desk.linear("net.onnx", 2, 3)
    spec = HEAD + terms('{ source = "clip_phase", ahead = [1] }', more='lags = [0, 1]\nfill = "zeros"')
    assert "clip.duration_s" in desk.refusal("net.onnx", spec)
    found = observed(desk, desk.policy("net.onnx", "clip.duration_s = 1.5\n" + spec), gliding_robot())
    np.testing.assert_allclose(found, (np.stack([TIMES_S + 0.02, TIMES_S], 1) / 1.5).clip(max=1), atol=1e-6)


@pytest.mark.parametrize("key", ["file", "rate_hz", "order", "joints", "anchor_joints"])
def test_nothing_about_a_csv_file_is_guessed(desk, key):
    desk.linear("net.onnx", 12, 3)
    (desk.folder / "clip.csv").write_text(csv_text())
    lines = [line for line in (CSV + HINGES).splitlines(True) if not line.startswith(key)]
    assert f"clip.{key.removesuffix('_joints')}:" in desk.refusal("net.onnx", HEAD + "".join(lines) + terms(*USUAL))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t") + "\n\n",
        lambda text: text.replace(",", "  "),
        lambda text: text.replace(",", ", ").replace("\n", ",\n,,,\n"),
        lambda text: "Take 2 of the kick\nx,y,z,qx,qy,qz,qw,c,a,b\n" + text,
    ],
)
def test_a_csv_file_as_people_save_it(desk, saved):
    desk.linear("net.onnx", 12, 3)
    tables = []
    for text in (csv_text(), saved(csv_text())):
        (desk.folder / "clip.csv").write_bytes(text.encode())
        tables.append(desk.policy("net.onnx", HEAD + CSV + HINGES + terms(*USUAL)).clip_table)
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-20], "line 61: found 9 values"),
        (lambda text: text.replace("0.90000000", "nan", 1), "not finite in frame 0"),
        (lambda text: text.replace("0.90000000", "high", 1), "line 1: expected only numbers"),
        (lambda text: text.replace("1.00000000", "n/a", 1), "line 1: expected only numbers"),
        (lambda text: text.replace("\n", ",0\n"), "4 joint columns, but 3"),
        (lambda text: "".join(f"7,{line.rpartition(',')[0]}\n" for line in text.splitlines()), "no time or index"),
        (lambda text: text.replace("-0.40000000\n", "-23\n"), "not degrees"),
        (lambda text: text.partition("\n")[0], "at least 2"),
        (lambda text: "", "no row of numbers"),
        (lambda text: text + "```\n", "begins with '```'"),
        (lambda text: "x,y,z,qx,qy,qz,qw,a,b,c\n" + text, "columns a, b, c, but clip.joints has the order c, a, b"),
        (lambda text: text + "\n" * 1_000_000, "lines, over the limit of 1,000,000"),
        (lambda text: text.replace("\n", ",") * 3, "characters, over the limit of 16,384"),
    ],
)
def test_a_bad_csv_file(desk, change, message):
    desk.linear("net.onnx", 12, 3)
    (desk.folder / "clip.csv").write_text(change(csv_text()))
    assert message in desk.refusal("net.onnx", HEAD + CSV + HINGES + terms(*USUAL))


@pytest.mark.parametrize(
    "saved",
    [
        lambda arrays: {name.upper(): array for name, array in arrays.items()},
        lambda arrays: arrays | {"joint_names": np.array([b"a", b"b", b"c", "\N{DEGREE SIGN}".encode()])},
        lambda arrays: arrays | {"dof_pos": np.asfortranarray(arrays["dof_pos"], ">f8")},
    ],
)
def test_an_npz_file_as_other_programs_save_it(desk, saved):
    desk.linear("net.onnx", 3, 3)
    qpos = motion(np.arange(31) / 30)
    clean = {"fps": 30, "root_pos": qpos[:, :3], "root_rot": qpos[:, 3:7], "dof_pos": qpos[:, [7, 8, 9, 9]]}
    np.savez_compressed(desk.folder / "clip.npz", **saved(clean | {"joint_names": list("abcd")}))
    policy = desk.policy("net.onnx", HEAD + '[clip]\nfile = "clip.npz"\norder = "wxyz"\n' + terms(USUAL[0]))
    np.testing.assert_allclose(observed(desk, policy, gliding_robot())[25], RATES * 0.5, atol=1e-6)


def test_only_a_file_with_a_clip_has_format_2_and_a_damaged_clip_is_refused(desk):
    def contract():
        return json.loads({entry.key: entry.value for entry in onnx.load(desk.output).metadata_props}[METADATA_KEY])

    desk.linear("net.onnx")
    desk.policy("net.onnx", desk.spec())
    assert contract()["format"] == 1
    assert "clip" not in contract()
    desk.linear("net.onnx", 12, 3)
    (desk.folder / "clip.csv").write_text(csv_text())
    desk.policy("net.onnx", HEAD + CSV + HINGES + terms(*USUAL))
    assert contract()["format"] == 2
    assert "clip: 101 frames, 2.00 s" in desk.cli("inspect", desk.output).out

    model = onnx.load(desk.output)
    entry = next(entry for entry in model.metadata_props if entry.key == CLIP_KEY)
    entry.value = "AAAA" + entry.value[4:]
    onnx.save(model, desk.output)
    assert "checksum" in desk.cli("inspect", desk.output).err


def test_a_clip_over_the_limit_is_refused(desk):
    desk.linear("net.onnx", 12, 3)
    (desk.folder / "clip.csv").write_text(csv_text(rows=1) * 4100)
    spec = HEAD + CSV.replace("30", "1") + HINGES + terms(*USUAL)
    assert "over the limit of 200,000" in desk.refusal("net.onnx", spec)


def test_a_window_of_frames_through_an_encoder_as_sonic_has_it(desk):
    encoder = desk.linear("encoder.onnx", 18, 2)
    actor = desk.linear("net.onnx", 5, 3)
    (desk.folder / "clip.csv").write_text(csv_text())
    window = [f'{{ source = "{source}", ahead = [0, 5] }}' for source in ("clip_joint_position", USUAL[2])]
    spec = HEAD + CSV + HINGES + '[networks.encoder]\nfile = "encoder.onnx"\nnormalizer = "none"\n'
    spec += terms(*window, more='feeds = "encoder"') + terms('{ source = "network", name = "encoder" }', "gyro")
    policy = desk.policy("net.onnx", spec)
    first = observed(desk, policy, gliding_robot())[0]
    window_values = np.concatenate([0 * RATES, 0.1 * RATES, *expected_errors()[0][[0, 5]]])
    expected = actor @ np.concatenate([encoder @ window_values, np.zeros(3)])
    np.testing.assert_allclose(desk.actions(policy, [first])[0], expected, atol=1e-5)
