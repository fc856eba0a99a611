import re
import struct

import mujoco
import pytest

from rtcontrol.robot.file import load_robot

MASS = '<inertial><mass value="{}"/><inertia ixx=".002" iyy=".002" izz=".002" ixy="0" ixz="0" iyz="0"/></inertial>'
LEG = """
<link name="leg{k}">{mass}<visual><geometry><mesh filename="package://table/meshes/gone.dae"/></geometry></visual>
  <collision><origin xyz="0 0 -.1"/><geometry>{shape}</geometry></collision></link>
<joint name="hip &quot;{k}&quot;.é" type="revolute"><parent link="trunk"/><child link="leg{k}"/>
  <origin xyz="{x} {y} 0"/><axis xyz="0 1 0"/><limit lower="-1" upper="1.25" effort="8" velocity="11"/></joint>"""
MESH = '<mesh filename="package://table/meshes/foot.STL"/>'


def urdf(folder, shapes):
    places = [(0.2, 0.1), (0.2, -0.1), (-0.2, 0.1), (-0.2, -0.1)]
    legs = [LEG.format(k=k, x=x, y=y, mass=MASS.format(0.2), shape=shapes[k]) for k, (x, y) in enumerate(places)]
    tie = '<link name="world"/><joint name="tie" type="fixed"><parent link="world"/><child link="trunk"/></joint>'
    (path := folder / "table" / "urdf" / "table.urdf").parent.mkdir(parents=True)
    path.write_text(f'<robot name="table">{tie}<link name="trunk">{MASS.format(2)}</link>{"".join(legs)}</robot>')
    return path


def write_tetrahedron(path):
    corners = [(0, 0, -0.02), (0.02, 0, 0), (0, 0.02, 0), (-0.02, -0.02, 0)]
    faces = [(0, 2, 1), (0, 3, 2), (0, 1, 3), (1, 2, 3)]
    path.parent.mkdir()
    rows = (struct.pack("<12fH", 0, 0, 0, *(x for k in face for x in corners[k]), 0) for face in faces)
    path.write_bytes(bytes(80) + struct.pack("<I", 4) + b"".join(rows))


def test_a_urdf_becomes_a_robot_that_stands_wherever_its_folder_is_moved(cli, tmp_path):
    source = urdf(tmp_path / "first", [MESH] * 4)
    write_tetrahedron(source.parent.parent / "meshes" / "foot.STL")
    (note,) = cli("init", source, "-o", tmp_path / "first" / "out" / "rex.toml", "--json").json["notes"]
    assert "must be supported" in note  # Its legs have no knees to fold.
    folder = (tmp_path / "first").rename(tmp_path / "second") / "out"
    joint = load_robot(folder / "rex.toml").joints['hip "2".é']
    assert (joint.limits_rad, joint.max_torque_nm, joint.max_speed_rad_s, joint.drive) == ((-1, 1.25), 8, 11, "pd")
    model = mujoco.MjModel.from_xml_path(str(folder / "rex.xml"))
    assert (model.nq, model.nu, model.site(0).name, model.geom(0).name) == (7 + 4, 4, "imu", "floor")
    assert model.dof_armature[6:].min() > 0 and model.body_mass.sum() == pytest.approx(2.8)
    result = cli("run", folder / "rex.toml", "--fast", "--seconds", 1, "--json")
    assert result.status == 0 and not result.json["fell"]


@pytest.mark.parametrize(("rpy", "base"), [("0 0 0.0", "trunk"), ("0 0 1.57", "footprint")])
def test_a_urdf_as_ros_has_it(cli, tmp_path, rpy, base):
    text = urdf(tmp_path, ['<sphere radius=".02"/>'] * 4).read_text().replace('"world"', '"footprint"')
    text = text.replace('<child link="trunk"/>', f'<child link="trunk"/><origin xyz="0 0 .12" rpy="{rpy}"/>')
    flap = '<link name="flap">{}</link><joint name="follower" type="revolute"><mimic joint="hip &quot;0&quot;.é"/>'
    flap += '<parent link="trunk"/><child link="flap"/><limit lower="-1" upper="1"/></joint></robot>'
    (source := tmp_path / "table.xml").write_text(
        "<!-- <a> -->" + text.replace("</robot>", flap.format(MASS.format(1)))
    )
    assert "rtcontrol init" in cli("run", source, "--fast").err
    assert "mimic other joints: follower" in cli("init", source, "-o", tmp_path / "rex.toml").out
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "rex.xml"))
    assert (model.body(model.site("imu").bodyid[0]).name, model.nu, model.neq) == (base, 4, 1)
    assert len(load_robot(tmp_path / "rex.toml").joints) == 4
    idle = cli("run", tmp_path / "rex.toml", "--fast", "--command", 0.3)
    assert idle.status == 2 and "only stands" in idle.err


@pytest.mark.parametrize(("foot", "said"), [("left_hind_foot", "more than once"), ("world", "unknown body")])
def test_a_foot_that_cannot_be_one_is_refused(cli, tmp_path, foot, said):
    cli("init", "mx64quad", "-o", path := tmp_path / "rex.toml")
    path.write_text(path.read_text().replace('"left_front_foot"', f'"{foot}"'))
    result = cli("run", path, "--fast")
    assert result.status == 2 and said in result.err


@pytest.mark.parametrize("limits", ['lower="-57" upper="72"', 'lower="1" upper="-1"', 'lower="0" upper="0"'])
def test_limits_that_cannot_be_kept_are_named(cli, tmp_path, monkeypatch, limits):
    source = urdf(tmp_path, ['<sphere radius=".02"/>'] * 4)
    source.write_text(source.read_text().replace('lower="-1" upper="1.25"', limits, 1).replace('"11"', '"inf"'))
    monkeypatch.chdir(tmp_path)
    assert 'The angle is unlimited at hip "0".é:' in cli("init", source).out
    assert load_robot("table.toml").joints['hip "1".é'].max_speed_rad_s == "none"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["table", "table.toml", "table.xml"]


def test_a_link_with_no_mass_is_named(cli, tmp_path):
    source = urdf(tmp_path, ['<sphere radius=".02"/>'] * 4)
    source.write_text(re.sub(r'(<link name="leg1">).*?(</link>)', r"\1\2", source.read_text(), flags=re.DOTALL))
    result = cli("init", source, "-o", tmp_path / "rex.toml")
    assert result.status == 0 and "No mass is given for leg1." in result.out


def test_a_missing_mesh_is_named(cli, tmp_path):
    some = cli("init", urdf(tmp_path / "a", [MESH] + ['<sphere radius=".02"/>'] * 3), "-o", tmp_path / "a.toml")
    assert some.status == 0 and "foot.STL was not found" in some.out
    every = cli("init", urdf(tmp_path / "b", [MESH] * 4), "-o", tmp_path / "b.toml")
    assert every.status == 2 and "foot.STL" in every.err and not list(tmp_path.glob("b.*"))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.urdf", "<robot", "not valid XML"),
        ("a.urdf", '<robot xmlns:xacro="http://ros.org/wiki/xacro"><xacro:leg/></robot>', "Expand them"),
        ("a.urdf", f'<robot name="a"><link name="a">{MASS.format(1)}</link></robot>', "no named hinge"),
        ("a.xml", '<mujoco><asset><mesh file="gone.stl"/></asset></mujoco>', "gone.stl"),
        ("a.urdf", "<mujoco/>", "this with <mujoco>"),
        ("a.urdf", '<?xml version="1.0" encoding="Shift_JIS"?><robot/>', "UTF-8"),
        ("a.step", "", "expected an MJCF model"),
    ],
)
def test_a_bad_model_leaves_nothing_behind(cli, tmp_path, name, text, said):
    (tmp_path / name).write_text(text)
    result = cli("init", tmp_path / name, "-o", tmp_path / "rex.toml")
    assert result.status == 2 and said in result.err
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["a.urdf", "a.xml"])
def test_a_model_past_the_size_limit_is_refused(cli, tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(64 * 2**20 + 1)
    result = cli("init", tmp_path / name, "-o", tmp_path / "rex.toml")
    assert result.status == 2 and "67,108,865 bytes, over the limit" in result.err
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_bundled_robot_is_copied_and_nothing_is_overwritten(cli, tmp_path):
    assert cli("init", "laikago", "-o", tmp_path / "rex.toml").status == 0
    robot = load_robot(tmp_path / "rex.toml")
    assert robot.joints == load_robot("laikago").joints and robot.beside(robot.model) == tmp_path / "rex.xml"
    again = cli("init", "khr3hv", "-o", tmp_path / "rex.toml")
    assert again.status == 2 and load_robot(tmp_path / "rex.toml") == robot
