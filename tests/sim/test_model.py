"""Models as others write them."""

import pytest

from rtcontrol.log.reader import Log
from rtcontrol.robot.file import BUNDLED

MODEL = """<mujoco>
<worldbody>
  <geom type="plane" size="0 0 1"/>{scenery}
  <body name="trunk" pos="0 0 0.1">
    <freejoint/><geom size="0.1" friction="0.01"/>
    <body name="head" pos="0 0 0.05"><joint name="neck" armature="0.01"/><geom size="0.02"/></body>
  </body>
</worldbody>
<actuator><position name="servo" joint="neck" kp="10" kv="1"/></actuator>{more}
</mujoco>"""


@pytest.fixture
def run(cli, tmp_path):
    def call(*options, scenery="", more=""):
        (tmp_path / "model.xml").write_text(MODEL.format(scenery=scenery, more=more))
        return cli("run", tmp_path / "model.xml", "--fast", "--seconds", 0.2, "--json", *options)

    return call


def test_sensors_on_the_models_own_actuators_do_no_harm(run):
    sensors = "".join(f'<actuator{kind} actuator="servo"/>' for kind in ("pos", "vel", "frc"))
    result = run(more=f"<sensor>{sensors}</sensor>")
    assert (result.status, result.json["ticks"]) == (0, 10)


def test_a_models_own_small_memory_limit_changes_nothing(run):
    usual, limited = (run("--push", 0, 0.5, 0, more=more) for more in ("", '<size memory="2K"/>'))
    assert (limited.status, limited.json["forward_m"]) == (0, usual.json["forward_m"])


def test_scenery_with_a_joint_is_not_taken_for_the_robot(run):
    door = '<body name="door" pos="2 0 1"><joint name="hinge"/><geom size="0.1"/></body>'
    alone, beside = (run("--push", 0, 0.5, 0, scenery=scenery).json for scenery in ("", door))
    assert beside["forward_m"] == pytest.approx(alone["forward_m"], abs=1e-4) and alone["forward_m"] > 0.03


def test_a_robot_starts_on_a_floor_that_is_a_raised_box(cli, tmp_path):
    text = (BUNDLED / "khr3hv.xml").read_text().replace('pos="0 0 0.338"', 'pos="0 0 0.9"')
    (tmp_path / "m.xml").write_text(text.replace('type="plane" size="0 0 0.05"', 'size="2 2 0.25" pos="0 0 0.25"'))
    outcome = cli("run", tmp_path / "m.xml", "--fast", "--seconds", 1, "--json").json
    assert Log(outcome["log"]).ticks()["true_qpos"][[0, -1], 2] == pytest.approx(0.5 + 0.338, abs=0.003)
