"""What must hold of any run, judged by what the emulated actuators did.

The judge is frozen: when a seed fails, fix the product. Each allowance below has a physical reason, and test_soak.py
plants a bug just beyond it.
"""

import numpy as np
from soak.trace import TORQUE_RESOLUTION, Trace, previous

from rtcontrol.events import Code
from rtcontrol.log.reader import Log
from rtcontrol.runtime.replay import replay
from rtcontrol.state import Drive, Mode

RESOLUTION_RAD = 0.01  # One count of the coarsest servo's reading, and one of its target.
ENABLING_S = 0.3  # From the arming tick until every actuator is on.
STARTING_S = 0.1  # For this long after arming, a torque-only actuator is checked for a jump in torque.
FREEZE_RAD = 0.1  # The manual lets a stop draw a servo's target to within this distance of its joint.
RAMP_RAD_S = 1.5  # The top speed of rising and lowering, which are smoothsteps with a mean speed of up to 1 rad/s.
RAMP_RAD_S2 = 3.0  # Their top acceleration, as they last at least 2 s.
TILT_ERROR_RAD = 0.2  # How far the estimated tilt may be from the true one, in a tumble.
FALL_S = 0.05  # How long the manual lets a tilt last before it counts as a fall.


def must_be_stopped(t, delay_s):
    """Whether the robot was never armed, or the loop could know `delay_s` ago of something that ends the arming."""
    run = t.run
    fallen = t.recent(t.tilt > run.robot.max_tilt_rad + TILT_ERROR_RAD, np.all, FALL_S + t.timeout_s)
    stops = run.mishaps.stops + [(at_s, at_s) for at_s in t.time[fallen & ~previous(fallen)]]
    stops += [(at_s, at_s) for at_s, _, drive in run.reported if drive != Drive.ON]
    stopped = np.ones_like(t.time, bool)
    for asked_s, armed_s in run.armings:
        armed_s = armed_s or run.ended_s
        known_s = min((known_s for from_s, known_s in stops if from_s >= armed_s), default=run.ended_s)
        stopped &= ~t.between(asked_s, known_s + delay_s)
    return stopped


def breaches(t):
    """Yield each promise, with the steps and joints at which it was broken."""
    # Only an actuator that no command can reach may wait for its watchdog.
    stopped = np.where(t.cut_off, must_be_stopped(t, t.watchdog_s), must_be_stopped(t, t.latency_s))
    step = abs(t.target - previous(t.target))
    woke = t.on & ~previous(t.on)
    moved = t.on & previous(t.on) & (step > 0)
    travel = t.highest - t.lowest
    # A stop or a watchdog may move a target towards its joint, and then it ends up near the joint.
    distance = abs(t.target - t.angle)
    slack = RESOLUTION_RAD + travel
    drawn_in = distance <= np.minimum(FREEZE_RAD, abs(previous(t.target) - t.angle)) + slack
    yield from stopping(t, stopped, moved, drawn_in)
    yield from arming(t, stopped, woke)

    # After lost commands, a target catches up with where it would have been. Otherwise, two commands at most
    # arrive within one step of the world.
    waited_s = np.where(t.lossy, np.minimum(t.age(moved | woke), t.timeout_s), t.period_s) + t.period_s
    # A Teensy stops by itself, and the loop learns of that from its next reply.
    about_to_stop = t.recent(t.drive[::-1] != Drive.ON, np.any, 2 * t.period_s)[::-1]
    is_stopping = (t.drive != Drive.ON) | (t.is_on_teensy & about_to_stop) | t.cut_off
    steered = moved & ~(drawn_in & is_stopping)
    yield "jumps", steered & t.is_servo & (step > t.max_speed * waited_s + RESOLUTION_RAD)
    # At its torque or speed limit, a joint drags its target along, which also makes up for changes in the damping.
    at_torque_limit = t.recent(abs(t.exerted) > (1 - TORQUE_RESOLUTION) * t.max_torque, np.any)
    limited = ~t.is_servo & (at_torque_limit | (t.top_speed > t.max_speed))
    dragged = np.maximum(limited * (travel + t.damping / t.file_kp), t.dragged_by_joints)
    ramping = (t.mode == Mode.RISING) | (t.mode == Mode.LOWERING)
    ramp_step = RAMP_RAD_S * t.coupling * waited_s + RESOLUTION_RAD + dragged
    yield "jumps on a ramp", steered & ramping & (step > ramp_step)

    # A target may lie past a limit only as far as its joint was pushed, or on its way back from there.
    excess = np.maximum(t.low - t.target, t.target - t.high)
    joint_excess = np.maximum(np.maximum(t.low - t.lowest, t.highest - t.high), 0)
    outward = woke | (excess > previous(excess))
    yield "is sent past its limit", t.on & outward & (excess > joint_excess + RESOLUTION_RAD)
    spring = t.kp * np.maximum(t.error - RESOLUTION_RAD, 0) - t.damping
    too_much = np.maximum(spring, abs(t.torque)) > (1 + TORQUE_RESOLUTION) * t.max_torque
    yield "is asked for too much torque", ~t.is_servo & too_much


def stopping(t, stopped, moved, drawn_in):
    """Yield the promises about a robot that has stopped."""
    run = t.run
    driving = t.on | (t.active_torque > TORQUE_RESOLUTION * t.max_torque)
    yield "is left driving", stopped & driving & ~t.is_servo & (t.has_watchdog | ~t.cut_off)
    # A servo that was cut off gets the stop's target late, but only once.
    only_once = t.age(stopped & moved) > 2 * t.timeout_s
    yield "goes on moving after a stop", stopped & moved & ~(drawn_in & only_once)
    told_off = t.recent((t.drive == Drive.OFF) | (t.is_servo & (t.drive == Drive.DAMP)), np.all, t.latency_s)
    reachable = ~t.cut_off & (t.time < run.ended_s)
    yield "is on while the run says that it is off", told_off & reachable & (driving | (t.kd > 0))
    warned = run.killed or any("may still hold" in note for note in run.notes)
    yield "holds after the exit, with no word of it", (t.time == t.time[-1]) & t.on & (not warned)


def arming(t, stopped, woke):
    """Yield the promises about actuators that come on."""
    enabling = np.zeros_like(t.time, bool)
    for asked_s, armed_s in t.run.armings:
        enabling |= t.between(asked_s, (armed_s or t.run.ended_s) + ENABLING_S)
    # A motor with a short watchdog of its own may go limp within an outage that the robot rides out.
    resumes = t.cut_off & (t.age(t.on) <= t.watchdog_s)
    yield "comes on though nobody armed it", woke & (stopped | ~(enabling | resumes))

    # A target starts where its joint was at arming. Since then the ramp has begun, and the joint may have been pushed.
    last_off = np.maximum.accumulate(np.where(t.mode[:, 0] == Mode.OFF, np.arange(len(t.time)), 0))
    armed_for_s = t.time - t.time[last_off]
    strayed = np.maximum(t.highest - t.angle[last_off], t.angle[last_off] - t.lowest)
    allowed = RESOLUTION_RAD + t.coupling * RAMP_RAD_S2 * armed_for_s**2 / 2 + strayed
    yield "jumps as it comes on", woke & enabling & (t.error > np.minimum(allowed, FREEZE_RAD))
    starting = (armed_for_s <= STARTING_S) & (t.mode == Mode.RISING)
    yield "jerks as it comes on", starting & t.is_torque_only & (t.active_torque > t.file_kp * allowed)


def needless_fault(t):
    """Return the run's first fault, if it came before anything had happened that may stop the robot."""
    run = t.run
    faulted_s = min((at_s for at_s, mode, _ in run.reported if mode == Mode.FAULT), default=np.inf)
    if faulted_s >= run.mishaps.harmless_until_s:
        return None
    fault = next(each for each in run.events if each.code == Code.FAULT)
    tilt = t.tilt[t.between(faulted_s - t.watchdog_s - FALL_S, faulted_s)].max(initial=0)
    return None if fault.cause.code == Code.FALL and tilt > run.robot.max_tilt_rad - TILT_ERROR_RAD else fault


def judge(run):
    """Return what went wrong, in words."""
    trace = Trace(run)
    names = list(run.robot.joints)
    found = []
    for words, broken in breaches(trace):
        for step, joint in np.argwhere(broken)[:1]:
            found.append(f"{names[joint]} {words}, at {trace.time[step, 0]:.3f} s")
    if fault := needless_fault(trace):
        found.append(f"it stops for no reason: {fault}")
    log = Log(run.settings.log)
    if len(log.ticks()) != len(run.reported) or log.notes != run.notes or log.cut_short:
        found.append("the log is not whole")
    if not (replayed := replay(log.path)).exact:
        found.append(f"the log does not replay: {replayed.first_difference}")
    return found
