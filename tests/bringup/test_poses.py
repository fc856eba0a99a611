"""`init` measures whether a robot stands, and finds its poses. Each result is checked here in a plain MuJoCo loop."""

import codecs
from pathlib import Path

import mujoco
import numpy as np
import pytest

from rtcontrol.robot.file import BUNDLED, load_robot
from rtcontrol_tools.bringup import trials

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def link(name, mass_kg, centre, *shapes):
    inertia = " ".join(f'i{axis}{axis}="{mass_kg / 200}"' for axis in "xyz")
    origin = f'<origin xyz="{centre}"/>'
    collisions = "".join(f"<collision>{origin}<geometry>{shape}</geometry></collision>" for shape in shapes)
    inertial = f'<inertial>{origin}<mass value="{mass_kg}"/><inertia {inertia} ixy="0" ixz="0" iyz="0"/></inertial>'
    return f'<link name="{name}">{inertial}{collisions}</link>'


def joint(name, parent, child, at, axis, low, high):
    limit = f'<limit lower="{low}" upper="{high}" effort="20" velocity="15"/>'
    links = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="revolute">{links}<origin xyz="{at}"/><axis xyz="{axis}"/>{limit}</joint>'


def box(size):
    return f'<box size="{size}"/>'


CORNERS = {"fl": (1, 1), "fr": (1, -1), "rl": (-1, 1), "rr": (-1, -1)}


def dog():
    """As on most quadrupeds, its knees cannot reach zero."""
    parts = [link("trunk", 6, "0 0 0", box("0.28 0.1 0.1"))]
    for leg, (x, y) in CORNERS.items():
        parts += [
            link(f"{leg}_thigh", 0.3, "0 0 -0.1", box("0.03 0.03 0.2")),
            link(f"{leg}_shank", 0.3, "0 0 -0.22", '<sphere radius="0.02"/>'),
            joint(f"{leg}_hip", "trunk", f"{leg}_thigh", f"{0.13 * x} {0.12 * y} 0", "0 1 0", -1.5, 3),
            joint(f"{leg}_knee", f"{leg}_thigh", f"{leg}_shank", "0 0 -0.22", "0 1 0", -2.7, -0.8),
        ]
    return f'<robot name="dog">{"".join(parts)}</robot>'


def spider():
    """Its legs stick out flat, and one shank is 10 mm thicker than the others."""
    parts = [link("trunk", 6, "0 0 0", box("0.4 0.1 0.02"))]
    for leg, (x, y) in CORNERS.items():
        parts += [
            link(f"{leg}_thigh", 0.3, f"0 {0.05 * y} 0", box("0.02 0.1 0.016")),
            link(f"{leg}_shank", 0.3, f"0 {0.05 * y} 0", box(f"0.02 0.1 {0.032 if leg == 'fr' else 0.022}")),
            joint(f"{leg}_hip", "trunk", f"{leg}_thigh", f"{0.19 * x} {0.06 * y} 0", "1 0 0", -1, 1),
            joint(f"{leg}_knee", f"{leg}_thigh", f"{leg}_shank", f"0 {0.11 * y} 0", "1 0 0", -2, 2),
        ]
    return f'<robot name="spider">{"".join(parts)}</robot>'


def biped(foot_length_m=0.16, shin=None):
    """The origin of its trunk is 4 cm under its soles."""
    parts = [link("trunk", 2, "0 0 0.34", box("0.1 0.2 0.1"))]
    for leg, y in (("left", 0.06), ("right", -0.06)):
        parts += [
            link(f"{leg}_leg", 0.3, "0 0 -0.1", shin or box("0.03 0.03 0.2")),
            link(f"{leg}_foot", 0.3, "0 0 -0.02", box(f"{foot_length_m} 0.05 0.02")),
            joint(f"{leg}_hip", "trunk", f"{leg}_leg", f"0 {y} 0.29", "0 1 0", -1, 1),
            joint(f"{leg}_ankle", f"{leg}_leg", f"{leg}_foot", "0 0 -0.22", "0 1 0", -1, 1),
        ]
    return f'<robot name="biped">{"".join(parts)}</robot>'


@pytest.fixture
def draft(cli, tmp_path):
    def call(urdf):
        (tmp_path / "robot.urdf").write_text(urdf)
        result = cli("init", tmp_path / "robot.urdf", "-o", tmp_path / "robot.toml")
        assert result.status == 0, result.err
        return load_robot(tmp_path / "robot.toml"), result.out

    return call


def stand_lower_and_go_limp(robot):
    """Return the trunk's height at each step: 1 s of standing, 2 s of lowering, and 1 s of damping alone."""
    model = mujoco.MjModel.from_xml_path(str(robot.beside(robot.model)))
    data = mujoco.MjData(model)
    joints = robot.joints.values()
    stand, rest, kp, kd = np.array([(j.stand_rad, j.rest_rad, j.kp, j.kd) for j in joints]).T
    data.qpos[7:] = stand
    mujoco.mj_kinematics(model, data)
    data.qpos[2] -= min(mujoco.mj_geomDistance(model, data, 0, geom, 9, None) for geom in range(1, model.ngeom))
    heights_m = []
    while data.time < 4:
        target = stand + (rest - stand) * np.clip((data.time - 1) / 2, 0, 1)
        data.ctrl[:] = (data.time < 3) * kp * (target - data.qpos[7:]) - kd * data.qvel[6:]
        mujoco.mj_step(model, data)
        heights_m.append(data.body("trunk").xipos[2])
    return np.array(heights_m), model.opt.timestep


@pytest.mark.parametrize(("urdf", "least_height_m"), [(dog(), 0.25), (spider(), 0.1)], ids=["dog", "spider"])
def test_a_quadruped_gets_four_feet_a_pose_that_stands_and_one_that_it_rests_in(cli, draft, urdf, least_height_m):
    robot, _ = draft(urdf)
    assert robot.feet == [f"{leg}_shank" for leg in CORNERS]
    assert robot.stands is True
    assert all(low + 0.1 < j.stand_rad < high - 0.1 for j in robot.joints.values() for low, high in [j.limits_rad])
    heights_m, step_s = stand_lower_and_go_limp(robot)
    assert heights_m[round(1 / step_s)] > least_height_m
    assert heights_m[-1] < 0.5 * heights_m[0]
    assert np.diff(heights_m[round(1 / step_s) :]).min() / step_s > -0.3
    assert cli("run", robot.source, "--fast", "--seconds", 2).status == 0


def test_a_biped_stands_only_if_its_feet_are_long_enough_to_take_a_push(draft):
    robot, said = draft(biped(foot_length_m=0.03))
    assert (robot.stands, robot.can_stand, robot.has_rest_pose) == (False, False, False)
    assert "must be supported" in said and "--policy" in said


def test_a_biped_with_its_origin_under_its_soles_stands_and_has_not_fallen(cli, draft):
    robot, said = draft(biped())
    assert robot.stands is True and "must be supported" in said
    assert robot.can_stand_in([0, 0, 0, 0]) and not robot.can_stand_in([0.3, 0, 0.3, 0])
    assert "Stayed up" in cli("run", robot.source, "--fast", "--seconds", 1).out


@pytest.mark.parametrize("name", [*sorted(BUNDLED.glob("*.toml")), *EXAMPLES.glob("*ped.toml")], ids=lambda p: p.stem)
def test_what_a_shipped_robot_file_says_about_standing_is_what_is_measured(name):
    robot = load_robot(name)
    assert robot.stands is trials.stays_up(robot)


def test_a_collision_shape_of_size_zero_is_left_out_and_its_link_is_named(draft):
    _, said = draft(biped(shin='<cylinder radius="0" length="0.0"/>'))
    assert "size zero was left out of left_leg, right_leg" in said


def test_placeholder_limits_are_named_and_do_not_decide_the_gains(draft):
    robot, said = draft(dog().replace('effort="20" velocity="15"', 'effort="1000" velocity="1000"'))
    assert "1000 N m at every joint" in said and "1000 rad/s at every joint" in said
    knee = robot.joints["fl_knee"]
    assert (knee.max_torque_nm, knee.max_speed_rad_s, robot.stands) == ("none", "none", True)
    assert 10 < knee.kp < 100
    text = Path(robot.source).read_text()  # One edit corrects every joint.
    Path(robot.source).write_text(text.replace('max_torque_nm = "none"', "max_torque_nm = 17", 1))
    assert {joint.max_torque_nm for joint in load_robot(robot.source).joints.values()} == {17}


def straight_legs(corners, limit_rad):
    """A robot that is drawn with its legs straight down, as most URDFs are."""
    parts = [link("trunk", 3, "0 0 0", box("0.28 0.1 0.06"))]
    for leg, (x, y) in corners.items():
        parts += [
            link(f"{leg}_shoulder", 0.1, "0 0 0"),
            link(f"{leg}_thigh", 0.2, "0 0 -0.08", box("0.02 0.02 0.16")),
            link(f"{leg}_shank", 0.1, "0 0 -0.16", '<sphere radius="0.02"/>'),
            joint(f"{leg}_roll", "trunk", f"{leg}_shoulder", f"{0.19 * x} {0.12 * y} 0", "1 0 0", -1, 1),
            joint(f"{leg}_hip", f"{leg}_shoulder", f"{leg}_thigh", "0 0 0", "0 1 0", -limit_rad, limit_rad),
            joint(f"{leg}_knee", f"{leg}_thigh", f"{leg}_shank", "0 0 -0.16", "0 1 0", -limit_rad, limit_rad),
        ]
    return f'<robot name="straight">{"".join(parts)}</robot>'


@pytest.mark.parametrize(("corners", "stands"), [(CORNERS, True), ({"left": (0, 1), "right": (0, -1)}, False)])
def test_legs_that_are_drawn_straight_get_bent_knees(draft, corners, stands):
    robot, said = draft(straight_legs(corners, limit_rad=10))
    assert robot.stands is stands and "bends the knees" in said and "must be supported" in said
    for leg in corners:  # Thigh and shank are equally long, so this keeps the foot under the hip.
        hip_rad, knee_rad = (robot.joints[f"{leg}_{part}"].stand_rad for part in ("hip", "knee"))
        assert abs(knee_rad) > 0.4 and hip_rad == pytest.approx(-knee_rad / 2, abs=0.15)


def chain(joints):
    links = [link(f"l{k}", 0.2, "0 0 0", box("0.01 0.01 0.01")) for k in range(joints + 1)]
    hinges = [joint(f"j{k}", f"l{k}", f"l{k + 1}", "0 0 -0.002", "0 1 0", -1, 1) for k in range(joints)]
    return f'<robot name="chain">{"".join(links + hinges)}</robot>'


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.urdf", dog().replace("-0.22", "-220").encode(), "not millimetres"),
        ("a.urdf", chain(1500).encode(), "1,500 moving joints, over the limit of 256"),
        ("a.xml", codecs.BOM_UTF16_LE + "<mujoco/>".encode("utf-16-le"), "Save it as UTF-8"),
    ],
    ids=["millimetres", "too many joints", "UTF-16"],
)
def test_a_model_that_cannot_be_a_robot_is_refused_and_leaves_nothing(cli, tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    result = cli("init", tmp_path / name, "-o", tmp_path / "rex.toml")
    assert result.status == 2 and said in result.err
    assert [path.name for path in tmp_path.iterdir()] == [name]


def odd_model(seed):
    """Up to six limbs of random joints and shapes. Some limbs are passive, and some have no length."""
    random = np.random.default_rng(seed)
    limbs = ""
    motors = ""
    for limb in range(random.integers(1, 7)):
        count = random.integers(1, 4)
        for k in range(count):
            name = f"j{limb}_{k}"
            kind = random.choice(["hinge", "hinge", "hinge", "slide", "ball"]) if limb + k else "hinge"
            limits = random.choice(["", 'range="-40 40"', 'range="10 60"']) if kind == "hinge" else ""
            position = " ".join(map(str, random.uniform(-0.15, 0.1, 3) * random.integers(2)))
            axis = random.choice(["1 0 0", "0 1 0", "0 0 1"])
            shape = random.choice(['size=".02"', 'type="box" size=".03 .02 .01"', 'type="cylinder" size=".04 .01"'])
            limbs += f'<body name="{name}" pos="{position}"><geom {shape} conaffinity="0"/>'
            limbs += f'<joint name="{name}" type="{kind}" axis="{axis}" armature=".01" {limits}/>'
            if kind != "ball" and random.random() < 0.8:
                motors += f'<motor joint="{name}"/>'
        limbs += "</body>" * count
    trunk = f'<body><freejoint/><geom size=".05" conaffinity="0"/>{limbs}</body>'
    return f"<mujoco><worldbody>{trunk}</worldbody><actuator>{motors}</actuator></mujoco>"


@pytest.mark.parametrize("seed", range(8))
def test_any_model_gets_a_robot_file_that_loads(cli, tmp_path, seed):
    (tmp_path / "odd.xml").write_text(odd_model(seed))
    assert cli("init", tmp_path / "odd.xml", "-o", tmp_path / "odd.toml").status == 0
    assert load_robot(tmp_path / "odd.toml").joints
