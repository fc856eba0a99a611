"""Converting a URDF file to a MuJoCo model that runs, with a free base, a floor, motors, armature and an IMU site."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import mujoco

from rtcontrol.errors import InputError
from rtcontrol.files import MAX_DEPTH, read_bytes, too_deep
from rtcontrol.robot.mjcf import MAX_MODEL_BYTES, MAX_SHAPES, SIMPLE_JOINTS
from rtcontrol.robot.sizes import MAX_JOINTS
from rtcontrol_tools.bringup.plausible import MAX_TORQUE_SHARE, model_size

MESH_SUFFIXES = (".stl", ".obj")
MAX_LINKS = 8 * MAX_JOINTS  # Fixed links for sensors and covers can far outnumber the joints.
# URDF has no rotor inertia, so it is guessed from the torque limit. For geared actuators, the true ratio of inertia to
# torque is within a few times this value.
ARMATURE_PER_NM = 1e-3  # kg m^2 for each N m.
LEAST_ARMATURE = 0.002  # kg m^2


class Converted(NamedTuple):
    """The result of a conversion."""

    xml: str
    speeds_rad_s: dict[str, float]  # The joints' speed limits, which MJCF has no place for.
    notes: list[str]


def convert_urdf(path: Path, folder: Path) -> Converted:
    """Convert a URDF file to MJCF text that is to be saved in `folder`. The meshes are not copied, only referred to."""
    content = read_bytes(path, MAX_MODEL_BYTES)
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}. Correct that, and save it as UTF-8.") from None
    if any("xacro" in element.tag for element in root.iter()):
        raise InputError(f"{path}: this has xacro macros. Expand them first: xacro {path.name} > robot.urdf")
    if root.tag != "robot":
        raise InputError(f"{path}: URDF begins with <robot>, and this with <{root.tag}>. Name an MJCF model .xml.")
    if root.find("/".join("*" * MAX_DEPTH)) is not None:
        raise too_deep(path)
    _refuse_too_many_parts(root, path)
    _free_from_world(root)
    while _drop_empty_root(root):
        pass
    notes = _drop_empty_shapes(root) + _find_meshes(root, path)
    if mimics := [joint.attrib["name"] for joint in root.findall("joint[@name]/mimic/..")]:
        notes.append(f"Left out, as they mimic other joints: {', '.join(mimics)}. Add any that has its own actuator.")
    moving = {child.get("link") for child in root.findall("joint[@type='revolute']/child")}
    without_inertial = [link.attrib["name"] for link in root.findall("link[@name]") if link.find("inertial") is None]
    if massless := [name for name in without_inertial if name in moving]:
        advice = "Add their masses, unless they are dummy links between two joints."
        notes.append(f"No mass is given for {', '.join(massless)}. {advice}")
    try:
        limits = {joint.get("name", ""): limit for joint in root.findall("joint") for limit in joint.findall("limit")}
        stated_speeds = {name: float(limit.get("velocity") or 0) for name, limit in limits.items()}
        speeds = {name: speed for name, speed in stated_speeds.items() if 0 < speed < math.inf}
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"))
        _complete(spec, mimics)
        _add_armature(spec)
        spec.compile()
        model = ElementTree.fromstring(spec.to_xml())
    except ValueError as error:
        raise InputError(f"{path}: MuJoCo cannot load this model: {' '.join(str(error).split())}") from None
    for mesh in model.iter("mesh"):
        mesh.set("file", os.path.relpath(mesh.attrib["file"], folder.resolve()))
    return Converted(ElementTree.tostring(model, encoding="unicode") + "\n", speeds, notes)


def _refuse_too_many_parts(root: ElementTree.Element, path: Path) -> None:
    """MuJoCo takes minutes to compile thousands of links, so they are counted first."""
    moving_joints = sum(joint.get("type") != "fixed" for joint in root.findall("joint"))
    for kind, count, limit in (
        ("moving joints", moving_joints, MAX_JOINTS),
        ("links", len(root.findall("link")), MAX_LINKS),
        ("shapes", len(root.findall("link/*/geometry")), MAX_SHAPES),
    ):
        if count > limit:
            raise InputError(f"{path}: {count:,} {kind}, over the limit of {limit:,}. Is it the right file?")


def _drop_empty_shapes(root: ElementTree.Element) -> list[str]:
    """Remove each collision shape that has a size of zero, which is how some makers switch one off. Return notes."""
    names = []
    for link in root.findall("link"):
        for collision in link.findall("collision"):
            shapes = collision.findall("geometry/*")
            sizes = [
                word for shape in shapes for key in ("radius", "length", "size") for word in shape.get(key, "").split()
            ]
            if any(re.fullmatch(r"[-+]?[0.]+(e[-+]?\d+)?", size, re.IGNORECASE) for size in sizes):
                link.remove(collision)
                names.append(link.get("name", ""))
    if not names:
        return []
    return [f"A collision shape of size zero was left out of {', '.join(dict.fromkeys(names))}."]


def _free_from_world(root: ElementTree.Element) -> None:
    """Remove the `world` link and its joints. Replace any settings for MuJoCo, which could move the meshes' folder."""
    world_elements = [*root.findall("link[@name='world']"), *root.findall("joint/parent[@link='world']/..")]
    for element in (*world_elements, *root.findall("mujoco")):
        root.remove(element)
    settings = {"strippath": "false", "fusestatic": "false", "discardvisual": "true", "balanceinertia": "true"}
    settings |= {"boundmass": "1e-4", "boundinertia": "1e-8"}  # Links with no mass often join two joints.
    ElementTree.SubElement(ElementTree.SubElement(root, "mujoco"), "compiler", settings)


def _drop_empty_root(root: ElementTree.Element) -> bool:
    """Remove one empty root link, such as ROS's base_footprint, and return whether there was one.

    Kept as the base, such a link would put the IMU on the floor.
    """
    children = {child.get("link") for child in root.findall("joint/child")}
    for link in root.findall("link"):
        name = link.get("name")
        if name in children or link.find("inertial") is not None or link.find("collision") is not None:
            continue
        below = [joint for joint in root.findall("joint") if name in (p.get("link") for p in joint.iter("parent"))]
        if [joint.get("type") for joint in below] not in (["fixed"], ["floating"]):
            continue
        is_turned = any(re.search("[1-9]", origin.get("rpy", "")) for origin in below[0].iter("origin"))
        if not is_turned:  # A root link whose child is rotated is kept, because it defines the robot's axes.
            root.remove(link)
            root.remove(below[0])
            return True
    return False


def _find_meshes(root: ElementTree.Element, path: Path) -> list[str]:
    """Remove the visual shapes, give each collision mesh its full path, and return a note for each missing mesh.

    A shape whose mesh is missing is left out. Its link keeps its stated mass.
    """
    missing = set()
    for link in root.findall("link"):
        for shape in link.findall("visual"):
            link.remove(shape)
        for shape in link.findall("collision"):
            for mesh in shape.iter("mesh"):
                if found := _locate(name := mesh.get("filename", ""), path.resolve().parent):
                    mesh.set("filename", str(found))
                else:
                    missing.add(name)
                    link.remove(shape)
    if missing and root.find("link/collision") is None:
        raise InputError(
            f"{path}: no mesh was found, so nothing could touch the floor. It needs {len(missing)}, such as "
            f"{min(missing)}. Run `init` on the URDF inside its package, or put the meshes beside it. They must be "
            "STL or OBJ files: a converted copy with the same name will do."
        )
    return [f"{name} was not found as STL or OBJ, so that part collides with nothing." for name in sorted(missing)]


def _locate(name: str, folder: Path) -> Path | None:
    """Find a mesh as STL or OBJ. A package:// path begins in some folder above the URDF file, so several are tried."""
    mesh_path = Path(name.split("://")[-1])
    tails = [Path(*mesh_path.parts[k:]) for k in range(len(mesh_path.parts))]
    candidates = (base / tail for tail in tails for base in (folder, *folder.parents[:3]))
    files = (file for place in candidates for file in (place, *map(place.with_suffix, MESH_SUFFIXES)))
    return next((file.resolve() for file in files if file.suffix.lower() in MESH_SUFFIXES and file.is_file()), None)


def _complete(spec: "mujoco.MjSpec", mimics: list[str]) -> None:
    """Add what URDF lacks: motors, a free base, an IMU site and a floor."""
    base = spec.worldbody.first_body()
    if base is None:
        raise ValueError("it has no link.")
    for joint in spec.joints:
        if int(joint.type) in SIMPLE_JOINTS and joint.name not in mimics:  # MuJoCo ties a mimic joint to its leader.
            spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    if not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints):
        base.add_freejoint()
    base.add_site(name="imu")
    # Rough shapes overlap where links meet, so they collide only with the floor.
    for geom in spec.geoms:
        geom.contype = 1
        geom.conaffinity = 0
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 0.05))
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST


def _add_armature(spec: "mujoco.MjSpec") -> None:
    """Give each joint a rotor inertia that suits its torque limit or, if that is a placeholder, the robot's size."""
    joints = [joint for joint in spec.joints if int(joint.type) in SIMPLE_JOINTS]
    if not joints:
        return
    usual_nm = model_size(spec.compile(), [joint.name for joint in joints]).torque_nm
    for joint in joints:
        max_torque_nm = float(abs(joint.actfrcrange).max())
        if max_torque_nm > MAX_TORQUE_SHARE * usual_nm:
            max_torque_nm = usual_nm
        joint.armature = max(ARMATURE_PER_NM * max_torque_nm, LEAST_ARMATURE)
