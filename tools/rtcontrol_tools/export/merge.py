"""Merges the user's spec with the imported keys, and finds the keys that are still missing."""

from typing import Any

from rtcontrol.files import convert
from rtcontrol.policy.values import by_name
from rtcontrol_tools.export.imports.findings import HELD_POSITION, MISSING, Findings, Keys, Unknown
from rtcontrol_tools.export.imports.tables import shortest

BY_JOINT = ("mode", "default", "kp", "kd", "armature", "action.scale", "action.offset")
# Every spec needs these keys, from the user or from an imported file. The text says where to find each value.
REQUIRED = {
    "rate_hz": "How often training ran the policy: 1 / (physics step x decimation).",
    "joints": "The joints' names in the order of the action. In Isaac Lab and mjlab: "
    'print(env.unwrapped.scene["robot"].joint_names). In legged_gym: print(env.dof_names). In MuJoCo: '
    "print([model.joint(k).name for k in model.actuator_trnid[:, 0]])",
    "default": 'The default pose in radians, or "robot" for that of the robot file.',
    "kp": 'The stiffness that training used, or "robot" for that of the robot file.',
    "kd": 'The damping that training used, or "robot" for that of the robot file.',
    "action.scale": "Radians for an action of 1; for a torque, N m.",
    "observation": "The network's input, term by term.",
}
Tables = dict[str, dict[str, Any]]  # For each key of BY_JOINT that was imported: its values for all joints.


def merge(found: Findings, where: str) -> Keys:
    """Return the imported keys, overridden by the spec's. A table by joint overrides only the joints that it names.

    A value that neither the files nor the spec settle is added to `found.missing`. `where` names the spec.
    """
    given = found.given
    keys = {key: value for key, value in found.values.items() if key != HELD_POSITION} | given
    changes_base = keys.get("action.base") != found.values.get("action.base")
    if changes_base and "action.offset" not in given and not found.is_policy_file:
        keys.pop("action.offset", None)  # The imported offset is valid only with the imported `action.base`.
    joints = keys.get("joints") or []

    tables: Tables = {}
    for key in BY_JOINT:
        imported = found.values.get(key)
        if not isinstance(imported, dict) or key not in keys:
            continue
        tables[key] = dict(imported)
        if isinstance(given.get(key), dict):
            tables[key] |= by_name(given[key], list(imported), f"{where}, {key}")
            keys[key] = tables[key]

    if held := _held_joints(tables, joints, found, where):
        keys["held"] = held
    if not found.is_policy_file:
        _check_stiffness_of_other_modes(tables, joints, found)
        if "observation" in keys:
            keys["observation"] = _with_training_defaults(keys, tables.get("default", {}), found, where)
    for key in tables:
        if isinstance(keys[key], dict):
            keys[key] = _for_driven_joints(key, tables[key], joints, found)
    return keys


def lacking(keys: Keys, found: Findings) -> dict[str, str]:
    """Return the keys that the spec must still give, each with advice."""
    modes = keys.get("mode", "position")
    mode_names = str(list(modes.values()) if isinstance(modes, dict) else modes).lower()
    unneeded = set()
    if "position" not in mode_names:
        unneeded |= {"default", "kp"} if "velocity" in mode_names else {"default", "kp", "kd"}
    if keys.get("joints") == []:  # The policy only steers a gait.
        unneeded |= {"default", "kp", "kd", "action.scale"}
    covered = {*keys, *unneeded, *found.missing, *found.waiting}
    return found.missing | {key: advice for key, advice in REQUIRED.items() if key not in covered}


def _held_joints(tables: Tables, joints: list[str], found: Findings, where: str) -> Keys:
    """Return [held]: the spec's entries, and one for each joint that has gains but no action."""
    held = dict(convert(found.given.get("held", {}), dict[str, dict[str, Any]], f"{where}, held"))
    pose = tables.get("default", {})
    targets = found.values.get(HELD_POSITION, pose)
    questions = []
    held_notes = []
    for joint in pose:
        if not joints or joint in joints or not tables.get("kp", {}).get(joint):
            continue
        entry = {"position": targets.get(joint, pose[joint])}
        for key in ("kp", "kd"):
            gain = tables.get(key, {}).get(joint)
            # A single gain in the spec applies to the driven joints. A held joint uses it only if no file has its gain.
            if isinstance(gain, Unknown) and isinstance(found.given.get(key), int | float):
                gain = found.given[key]
            entry[key] = None if isinstance(gain, Unknown) and found.given.get(key) == "robot" else gain
        entry |= held.get(joint, {})
        unknown = {key: value for key, value in entry.items() if isinstance(value, Unknown)}
        questions += [f"The {key} of {joint}, which no action drives. {value.advice}" for key, value in unknown.items()]
        if not unknown and joint not in held and MISSING not in joint:
            held_notes.append(f"{joint} at {entry['position']:g} rad")
            if isinstance(pose[joint], float) and pose[joint] != entry["position"]:
                held_notes[-1] += f" (not at its default of {pose[joint]:g})"
        held[joint] = entry
    if held_notes:
        found.note(f"Joints that no action drives are held where training held them: {', '.join(held_notes)}.")
    if questions:
        found.missing["held"] = " ".join(questions)
    return held


def _with_training_defaults(keys: Keys, pose: dict[str, Any], found: Findings, where: str) -> list[Keys]:
    """Return the observation, with each joint_position term subtracting training's default `pose` from all its joints.

    A joint_position term normally measures a held joint from the position at which it is held, and a passive joint
    from its angle in the robot file. Training measured both from its default pose. Where the two references may
    differ, the term is made absolute and gets the default pose as its offset.
    """
    groups = convert(keys["observation"], list[dict[str, Any]], f"{where}, observation (write [[observation]])")
    held = keys.get("held", {})
    already_correct = list(keys.get("joints") or [])
    if "observation" in found.given:
        # If the user wrote the observation, correct only the held joints that the spec's [held] does not list.
        already_correct += [joint for joint in pose if joint not in held or joint in found.given.get("held", {})]

    def corrected(term: Any) -> Any:
        if not isinstance(term, dict) or term.get("source") != "joint_position" or term.get("absolute"):
            return term
        observed = convert(term.get("joints", []), list[str], f"{where}, joints of joint_position")
        if "offset" in term or "pick" in term or not set(observed) <= set(pose):
            return term
        undriven = [joint for joint in observed if joint not in already_correct]
        if all(held.get(joint, {}).get("position") == pose[joint] for joint in undriven):
            return term
        return term | {"absolute": True, "offset": [pose[joint] for joint in observed]}

    return [
        group | {"terms": list(map(corrected, group["terms"]))} if isinstance(group.get("terms"), list) else group
        for group in groups
    ]


def _check_stiffness_of_other_modes(tables: Tables, joints: list[str], found: Findings) -> None:
    """Mark a velocity- or torque-driven joint's nonzero stiffness as `Unknown`, because rtcontrol cannot apply it."""
    stiffness = tables.get("kp", {})
    for joint in joints:
        mode = tables.get("mode", {}).get(joint)
        if mode not in ("velocity", "torque") or not stiffness.get(joint):
            continue
        if isinstance(stiffness[joint], Unknown):
            stiffness[joint] = 0.0
        elif stiffness[joint] == found.values["kp"][joint]:
            stiffness[joint] = Unknown(
                f"{found.origin['kp']} gives a stiffness of {stiffness[joint]:g} to a joint that is driven by {mode}, "
                "which pulled it towards a fixed angle. A policy here cannot do that. Give kp = 0 to export it "
                "without that stiffness."
            )


def _for_driven_joints(key: str, table: dict[str, Any], joints: list[str], found: Findings) -> Any:
    """Return the values of the driven joints, as one number if they share it. Ask for any that is unknown."""
    values = {joint: table[joint] for joint in joints if joint in table} if joints else table
    joints_by_advice: dict[str, list[str]] = {}
    for joint, value in values.items():
        if isinstance(value, Unknown):
            joints_by_advice.setdefault(value.advice, []).append(joint)
    if joints_by_advice:
        sentences = [f"For {', '.join(names)}: {advice}" for advice, names in joints_by_advice.items()]
        found.missing.setdefault(key, " ".join(sentences))
    return shortest(values) if len(values) == len(joints) else values
