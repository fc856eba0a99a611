"""Running a robot from start to end with no operator, and recording the run."""

from collections.abc import Callable

from rtcontrol.errors import RunError
from rtcontrol.events import Ack, Code, Event, Notice, Sample, event
from rtcontrol.log.writer import Recorder, check_log_path
from rtcontrol.loop.device import cause_of
from rtcontrol.runtime.parallel_compile import parallel_compile
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.settings import Outcome, Settings
from rtcontrol.state import Request

Say = Callable[[str], None]


def run(settings: Settings, say: Say = lambda text: None) -> Outcome:
    """Do what `rtcontrol run` does with no operator. `say` is given each line that the command would print."""
    if settings.fast:
        return run_fast(settings, say)
    with Supervisor(settings, say) as supervisor:
        return supervisor.wait()


def run_fast(settings: Settings, say: Say, next_request: Callable[[], Request] = lambda: Request.NONE) -> Outcome:
    """Run in this process, as fast as the simulator can go. `next_request` is called before each tick."""
    # Imported here, because the parent process of a real-time run must not load numba or onnxruntime.
    from rtcontrol.runtime.session import Session

    check_log_path(settings.log)
    early: list[Event | Sample] = []  # What the session posts before there is a log to write it to.
    recorder: Recorder | None = None

    def record(data: memoryview) -> None:
        if recorder:
            recorder.add(data.tobytes())

    def post(notice: Notice) -> None:
        if not isinstance(notice, Ack):
            (recorder.add if recorder else early.append)(notice)

    def pass_on_request() -> None:
        if request := next_request():
            session.loop.ask(request)

    with parallel_compile(settings):
        session = Session(settings, record, say, post)
    with session:
        recorder = Recorder(session.header(), say)
        try:
            for notice in early:
                recorder.add(notice)
            outcome = session.run(pass_on_request)
        except RunError as error:
            recorder.add(event(Code.NOT_READY, cause_of(error)))
            raise
        finally:
            log, lost_records = recorder.close()
    outcome.log = log
    outcome.lost_records = lost_records
    return outcome
