import itertools
from types import SimpleNamespace

import pytest
from bench import Bench, echo_policy, linear_policy
from planted import save

from rtcontrol.loop.pacer import Pacer
from rtcontrol.loop.timer import Timer, first_deadline, next_deadline
from rtcontrol.loop.warm_up import WarmUpLoop
from rtcontrol.runtime.replay import replay
from rtcontrol.state import Drive, Mode, Request


@pytest.mark.parametrize(("now", "expected"), [(101, (110, 0)), (110, (110, 0)), (111, (120, 1)), (155, (160, 5))])
def test_missed_ticks_are_skipped_and_deadlines_stay_on_their_grid(now, expected):
    assert next_deadline(100, now, 10) == expected


@pytest.mark.parametrize("rate_hz", [50, 100, 200, 250, 500, 1000, 2000, 4000])
def test_no_real_deadline_coincides_with_the_kernels_timer_interrupt(rate_hz):
    period_ns = 10**9 // rate_hz
    now_ns = 123_456_789_012
    first_ns = first_deadline(now_ns, period_ns, Timer(period_ns))
    assert 0 <= first_ns - now_ns < period_ns
    assert first_deadline(first_ns, period_ns, Timer(period_ns)) == first_ns
    after_interrupt_ns = [(first_ns + tick * period_ns) % 1_000_000 for tick in range(100)]
    assert min(after_interrupt_ns) >= 60_000


class SlowComputer:
    """A clock on which a sleep and a step of the controller take known times, and every reading takes 1 us."""

    def __init__(self, monkeypatch, step_ns):
        self.time_ns = 10**9
        self.step_ns = step_ns
        self.warmed = 0
        monkeypatch.setattr(Timer, "now_ns", staticmethod(self.read))
        monkeypatch.setattr("rtcontrol.loop.timer.time", SimpleNamespace(sleep=self.sleep))

    def read(self):
        self.time_ns += 1000
        return self.time_ns

    def sleep(self, seconds):
        self.time_ns += round(seconds * 1e9) + 20_000

    def warm(self, earlier_passes):
        """The second pass is the slowest, since it also reads the real loop's objects while they are cold."""
        self.warmed += earlier_passes == 0
        self.time_ns += self.step_ns * (2 if earlier_passes == 1 else 1)


@pytest.mark.parametrize(
    ("period_us", "step_us", "warms"),
    [
        (1000, 30, True),
        (1000, 400, False),
        (20_000, 400, True),
        (20_000, 1000, True),
        (20_000, 1700, True),
        (20_000, 4000, False),
    ],
)
def test_warming_never_makes_a_tick_late_or_early(monkeypatch, period_us, step_us, warms):
    computer = SlowComputer(monkeypatch, step_us * 1000)
    timer = Timer(period_us * 1000)
    first_ns = computer.time_ns
    for tick in range(1, 1000):
        deadline_ns = first_ns + tick * period_us * 1000
        timer.sleep_towards(deadline_ns, warming=True)
        if not timer.spin_until(deadline_ns, computer.warm):
            timer.note_cold_step(computer.step_ns)
        assert 0 <= computer.time_ns - deadline_ns <= 2000
        computer.time_ns += computer.step_ns
    assert (computer.warmed >= 990) == warms


def run_for(bench, seconds, overruns):
    """Tick under the real pacer. `overruns` says, for each tick that has run, whether it outlasts its period."""
    bench.send = lambda drive: setattr(bench, "time_ns", bench.time_ns + (15_000_000 if overruns() else 1000))
    pacer = Pacer(bench.loop, bench, None, lambda deadline_ns: setattr(bench, "time_ns", deadline_ns))
    bench.time_ns += 1
    pacer.start()
    end_ns = bench.time_ns + seconds * 10**9
    while bench.time_ns < end_ns:
        pacer.sleep()
        pacer.tick()


@pytest.mark.parametrize("rate_hz", [50, 100])
def test_missed_ticks_do_not_slow_the_policys_clock(rate_hz, tmp_path):
    contract = {"joints": ["motor"], "observation": [{"terms": [{"source": "clock"}, {"source": "command"}]}]}
    policy = linear_policy({**contract, "rate_hz": rate_hz, "clock": {"frequency_hz": 1, "output": "ramp"}}, [[0] * 4])
    bench = Bench(policy).reach(Mode.RUNNING)
    before = bench.signals.blocks["clock"][0, 0]
    ticks = itertools.count()
    run_for(bench, 10, lambda: next(ticks) % 7 == 0)
    assert bench.signals.tick["missed"][0] > 100 and bench.modes.fault is None
    assert bench.signals.blocks["clock"][0, 0] - before == pytest.approx(10, abs=0.04)
    assert replay(save(bench.header(), bench.records, tmp_path / "run.mcap")).exact


def test_a_lasting_overrun_parks_the_robot():
    bench = Bench(echo_policy()).reach(Mode.RUNNING)
    run_for(bench, 2, lambda: True)
    assert bench.modes.fault is None
    run_for(bench, 9, lambda: True)
    assert "has missed over 25% of its ticks" in bench.modes.fault
    assert "Lowering." in bench.notes and bench.modes.drive == Drive.OFF


def test_the_warm_up_loop_runs_the_policy_and_changes_nothing():
    group = {"terms": [{"source": "joint_position"}], "lags": [2], "fill": "zeros"}
    contract = {"joints": ["servo", "motor", "bare"], "observation": [group], "action": {"offset": 0.1}}
    policy = linear_policy(contract, [[0.5, 0, 0]] * 3)
    plain = Bench(policy).reach(Mode.HOLDING)
    warmed = Bench(policy).reach(Mode.HOLDING)
    warm_up = WarmUpLoop(warmed.loop)
    for bench in (plain, warmed):
        bench.loop.ask(Request.RUN)
    for tick in range(50):
        warm_up.warm(earlier_passes=tick % 3)
        assert plain.wait().tobytes() == warmed.wait().tobytes()
    assert warm_up.loop.modes.mode == warmed.modes.mode == Mode.RUNNING
