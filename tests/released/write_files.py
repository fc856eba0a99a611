"""How the files in `0.1.0/` were made. Only release 0.1.0 (commit 91e2320) can run this, in an empty folder.

Never write those files again with a later release, and never edit them: they stand for what users have stored.
"""

import contextlib
import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import tomli_w
import torch

from rtcontrol.log.reader import Log
from rtcontrol.log.writer import Recorder
from rtcontrol.loop.session import Session
from rtcontrol.robot.file import load_robot
from rtcontrol.settings import Settings
from rtcontrol.state import Request
from rtcontrol_tools.cli import main
from rtcontrol_tools.train import export_run, load_recipe, ppo, train

MANUAL = Path(ppo.__file__).parents[3] / "docs"
RECIPE = """base = "walk"
robot = "mx64quad"
steps = 512
networks = { actor = [8], critic = [8] }
ppo = { robots = 8, rollout = 128, batch = 64, epochs = 1 }
"""
SLOPE_RECIPES = {
    "ars": {"steps": 2000, "directions": 4, "kept": 2, "witnesses": 2},
    "ddpg": {"steps": 480, "robots": 2, "random_steps": 100, "batch": 16, "buffer": 1000, "layers": [4]},
}
SPEC = """rate_hz = 40
joints = {joints}
default = {default}
kp = 20
kd = 0.5
action = {{ scale = 0.1 }}
network = {{ normalizer = "none", activation = "elu" }}

[[observation]]
terms = [{{ source = "gravity" }}, {{ source = "linear_velocity" }}, {{ source = "command" }}]
"""


def command(line):
    assert main(line.split()) == 0, line


class Operated(Session):
    """A fast run whose operator makes each request at its time, in seconds."""

    def __init__(self, log, requests, **settings):
        self._requests = list(requests)
        self._recorder = None
        super().__init__(Settings(fast=True, log=log, **settings), lambda record: self._keep(bytes(record)), self._keep)
        self._recorder = Recorder(self.header(), print)
        with self:
            self.run()
        self._recorder.close()

    def _keep(self, item):
        if self._recorder:
            self._recorder.add(item)

    def _direct(self, now_ns):
        self.loop.steer([0.1, 0, 0], now_ns)
        if self._requests and self.clock.now_ns() >= self._requests[0][0] * 1e9:
            self.loop.ask(self._requests.pop(0)[1])
        return bool(self._requests)


def write_robots():
    command("init mx64quad -o dog.toml")
    truth = Path("dog.toml").read_text().replace("id = 2,", "id = 2, sign = -1, zero_rad = 0.2,")
    Path("truth.toml").write_text(truth)
    command("calibrate dog.toml --emulate --truth truth.toml")
    command("init biped.urdf")


def write_policy():
    joints = load_robot("dog.toml").joints
    default = [joint.stand_rad for joint in joints.values()]
    Path("walk.spec.toml").write_text(SPEC.format(joints=json.dumps(list(joints)), default=default))
    weights = torch.tensor(np.random.default_rng(0).normal(0, 0.3, (8, 9)), dtype=torch.float32)
    torch.save({"actor_state_dict": {"mlp.0.weight": weights, "mlp.0.bias": torch.zeros(8)}}, "model_1500.pt")
    command("export model_1500.pt -o walk.onnx --spec walk.spec.toml")


def write_wheeled_logs():
    """The dog's knees become wheels. In the second log, they are driven harder than their max_torque_nm."""
    robot = tomllib.loads(Path("dog.toml").read_text())
    for key in ("devices", "gait", "gaits"):
        del robot[key]
    robot["imu"] = {"site": "imu"}
    robot["every_joint"] = {"drive": "pd", "max_speed_rad_s": 30, "max_torque_nm": 6, "kp": 20, "kd": 0.5}
    for name, joint in robot["joints"].items():
        robot["joints"][name] = {"stand_rad": joint["stand_rad"], "limits_rad": joint["limits_rad"]}
    wheels = [joint for name, joint in robot["joints"].items() if name.endswith("knee")]
    spec = "mode = { '.*knee' = 'velocity', '.*hip' = 'position' }\n" + Path("walk.spec.toml").read_text()
    Path("wheels.spec.toml").write_text(spec.replace("scale = 0.1", "scale = { '.*knee' = 5, '.*hip' = 0.1 }"))
    command("export model_1500.pt -o wheels.onnx --spec wheels.spec.toml")
    for log, max_torque_nm in (("wheels.mcap", 6), ("strained-wheels.mcap", 0.2)):
        for wheel in wheels:
            wheel |= {"limits_rad": "none", "max_torque_nm": max_torque_nm}
        Path("wheels.toml").write_text(tomli_w.dumps(robot))
        command(f"run wheels.toml --policy wheels.onnx --hang --fast --seconds 0.3 --log {log}")
    for name in ("wheels.toml", "wheels.spec.toml", "wheels.onnx"):  # Each log holds its own robot and policy.
        Path(name).unlink()


def write_logs():
    command("run dog.toml --policy walk.onnx --fast --seconds 0.6 --push 0.3 0.1 0 --log odometry.mcap")
    command("run dog.toml --command 0.1 0 0.4 --fast --seconds 0.6 --log turning.mcap")
    # The fault is cleared while the robot is still being damped, which later releases refuse.
    first = [(0.3, Request.ARM), (0.5, Request.STOP), (0.55, Request.ACKNOWLEDGE), (0.6, Request.ACKNOWLEDGE)]
    second = [(0.7, Request.ARM), (3.1, Request.RUN), (3.5, Request.NONE)]
    Operated("cleared.mcap", first + second, robot="dog.toml", backend="emulate", truth="truth.toml")
    Path("balancing.toml").write_text("stands = false\n" + Path("dog.toml").read_text())
    requests = [(0, Request.START), (0.2, Request.HOLD), (0.4, Request.PARK), (2.2, Request.NONE)]
    Operated("balancing.mcap", requests, robot="balancing.toml", policy="walk.onnx")
    write_wheeled_logs()
    facts = {}
    for path in sorted(Path().glob("*.mcap")):
        log = Log(path)
        records = log.ticks()
        sums = {name: float(abs(records[name]["position"]).sum()) for name in ("reading", "joint_command")}
        facts[path.name] = {"ticks": len(records), "blocks": records.dtype.names, "sums": sums, "notes": log.notes}
    Path("logs.json").write_text(json.dumps(facts, indent=1))


def write_unfinished_run(name, recipe, after_steps):
    def interrupt(steps, note):
        if steps > after_steps:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        train(recipe, Path(name), progress=interrupt)
    Path(f"{name}.onnx").write_bytes(export_run(name).content)
    for curves in Path(name, "curves").iterdir():  # TensorBoard puts the computer's name into the file's.
        curves.rename(curves.with_name("events.out.tfevents.0"))


def write_unfinished_runs():
    Path("recipe.toml").write_text(RECIPE)
    ppo.CHECKPOINT_EVERY_S = 0
    write_unfinished_run("unfinished", load_recipe("recipe.toml"), 256)
    for algorithm, keys in SLOPE_RECIPES.items():
        recipe = load_recipe(f"laikago-{algorithm}", seconds=0.5, slopes_deg=[11, 0], **keys)
        write_unfinished_run(f"unfinished-{algorithm}", recipe, keys["steps"] // 2 - 1)


def copy_programs():
    Path("programs").mkdir()
    for page in ("emulation", "inputs", "kinematics", "logs", "policy-file", "python-api", "writing-a-driver"):
        (program,) = re.findall(r"```python\n(.*?)```", (MANUAL / f"{page}.md").read_text(), re.DOTALL)
        Path("programs", f"{page}.txt").write_text(program)


if __name__ == "__main__":
    shutil.copy(Path(__file__).with_name("0.1.0") / "biped.urdf", ".")
    write_robots()
    write_policy()
    write_logs()
    write_unfinished_runs()
    copy_programs()
