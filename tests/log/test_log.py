import errno
import itertools
import os
import re
import threading
import time
import tracemalloc
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from bench import Bench, echo_policy
from mcap.reader import make_reader
from mcap.writer import Writer
from mcap_ros2.decoder import DecoderFactory

from rtcontrol.errors import InputError
from rtcontrol.events import Code, Event, Kind, event, message
from rtcontrol.log import writer
from rtcontrol.log.reader import Log
from rtcontrol.loop.tick import Loop
from rtcontrol.loop.timer import Timer
from rtcontrol.pipeline import build_pipeline
from rtcontrol.run import run
from rtcontrol.runtime import pipes
from rtcontrol.runtime.loading import logged_choices
from rtcontrol.runtime.pipes import Inbox, Outbox, Ready
from rtcontrol.settings import Settings
from rtcontrol.state import Mode, Request


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "walk.mcap"
    run(Settings("khr3hv", policy="none", fast=True, seconds=3, log=str(path)))
    return path


def header_of(bench, path):
    return bench.header(log=str(path))


def test_a_ros_2_client_decodes_the_log(walked):
    ours = Log(walked).ticks()
    with walked.open("rb") as file:
        messages = list(make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages())
    ticks = [(raw, decoded) for _, channel, raw, decoded in messages if channel.topic == "/tick"]
    notes = [(note.kind, note.data) for _, channel, _, note in messages if channel.topic == "/notes"]
    assert notes == [(0, "Running.")]
    assert len(ticks) == len(ours) == 300
    assert np.diff([raw.log_time for raw, _ in ticks]).tolist() == [10**7] * 299
    for (_, decoded), record in zip(ticks, ours, strict=True):
        assert (decoded.tick.index, decoded.tick.mode) == (record["tick"]["index"], Mode.RUNNING)
        assert decoded.joint_command.left_knee.position == record["joint_command"]["position"][2]
        assert list(decoded.true_qpos) == record["true_qpos"].tolist()
        assert list(decoded.soles_m) == record["soles_m"].tolist()


def test_a_log_holds_enough_to_replay_exactly(tmp_path):
    policy = echo_policy(action={"low_pass": 0.3})
    random = np.random.default_rng(0)
    bench = Bench(policy)
    for request in (Request.ARM, 0, 0, Request.RUN, 0, Request.PARK, 0, Request.STOP):
        bench.loop.ask(Request(request))
        for step in range(90):
            bench.imu["gyro"], bench.reading["velocity"] = random.normal(0, 0.1, (2, 3))
            if step % 70 == 0:
                bench.loop.steer(random.normal(size=3), bench.time_ns)
            bench.wait()
    recorder = writer.Recorder(header_of(bench, tmp_path / "run.mcap"), print)
    for record in bench.records:
        recorder.add(record)
    log = Log(recorder.close()[0])

    header = log.header
    clock = Bench()
    loop = Loop(build_pipeline(header.robot, logged_choices(header, "log")), {}, clock)
    signals = loop.signals
    for record in log.ticks():
        for block in ("reading", "imu", "battery_v", "asked"):
            signals.blocks[block][0] = record[block]
        clock.time_ns = record["tick"]["now_ns"]
        signals.tick["command_until_ns"] = record["tick"]["command_until_ns"]
        loop.ask(Request(record["tick"]["request"]))
        loop.tick(0)
        assert bytes(signals.record()) == record.tobytes()
    assert loop.modes.mode == Mode.FAULT

    with log.path.open("rb") as file:  # An odd number of float32 values, and more after them.
        *_, last = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
    assert (list(last[3].action), list(last[3].last_action)) == (list(record["action"]), list(record["last_action"]))


def test_a_log_cut_anywhere_opens_or_says_what_it_is(walked, tmp_path):
    content = walked.read_bytes()
    whole = Log(walked).ticks()
    for size in [0, 5, *range(100, len(content) - 1, len(content) // 23), len(content) - 1]:
        (tmp_path / "cut.mcap").write_bytes(content[:size])
        try:
            log = Log(tmp_path / "cut.mcap")
        except InputError as error:
            assert size < 20_000 and ("cut short" if size >= 8 else "not a log") in str(error)
        else:
            ticks = log.ticks()
            assert log.cut_short and ticks.tobytes() == whole[: len(ticks)].tobytes()
    assert len(ticks) == 300


def test_topics_that_the_reader_does_not_know_are_skipped(walked, tmp_path):
    with walked.open("rb") as source, (tmp_path / "more.mcap").open("wb") as target:
        reader = make_reader(source)
        copy = Writer(target)
        copy.start()
        for attachment in reader.iter_attachments():
            copy.add_attachment(0, 0, attachment.name, attachment.media_type, attachment.data)
        topics = [channel.topic for channel in reader.get_summary().channels.values()]
        ids = {topic: copy.register_channel(topic, "cdr", 0) for topic in [*topics, "/camera"]}
        for _, channel, each in reader.iter_messages(log_time_order=False):
            copy.add_message(ids[channel.topic], 0, each.data, 0)
            if each.sequence % 7 == 0:  # Some are as long as a tick, and some are too short to be a note.
                copy.add_message(ids["/camera"], 0, b"\xff" * (len(each.data) if each.sequence % 2 else 1), 0)
        copy.finish()
    original = Log(walked)
    extended = Log(tmp_path / "more.mcap")
    assert extended.ticks().tobytes() == original.ticks().tobytes()
    assert (extended.notes, extended.note_ticks, extended.cut_short) == (original.notes, original.note_ticks, False)


def test_a_step_in_the_time_of_day_moves_neither_the_loops_clock_nor_the_logs(tmp_path, monkeypatch):
    hours = itertools.count(1000, -1)
    monkeypatch.setattr(time, "time_ns", lambda: next(hours) * 3600 * 10**9)
    before_ns = time.monotonic_ns()
    assert before_ns <= Timer(10**7).now_ns() <= time.monotonic_ns()
    log = run(Settings("mx64quad", fast=True, seconds=0.5, log=str(tmp_path / "run.mcap"))).log
    with open(log, "rb") as file:
        stamps_ns = [message.log_time for *_, message in make_reader(file).iter_messages("/tick", log_time_order=False)]
    assert set(np.diff(stamps_ns)) == {12_500_000}


def test_a_full_disk_ends_the_recording_and_not_the_walk(cli):
    result = cli("run", "khr3hv", "--policy", "none", "--fast", "--seconds", 2, "--log", "/dev/full", "--json")
    assert (result.status, result.json["ticks"], result.json["lost_records"]) == (0, 200, 200)
    assert "the disk is full" in result.err


def test_a_disk_that_fills_later_keeps_what_it_has(tmp_path, monkeypatch):
    def fill(descriptor):
        if os.fstat(descriptor).st_size > 50_000:
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fill)
    monkeypatch.setattr(writer, "SYNC_S", 0.001)
    outcome = run(Settings("khr3hv", policy="none", fast=True, seconds=20, log=str(tmp_path / "run.mcap")))
    assert (outcome.fault, outcome.ticks) == (None, 2000)
    assert 2000 > len(Log(outcome.log).ticks()) >= 2000 - outcome.lost_records


def test_a_stuck_disk_loses_records_and_the_log_marks_the_gap(tmp_path, monkeypatch):
    disk = threading.Event()
    bench = Bench()
    monkeypatch.setattr(os, "fsync", lambda descriptor: disk.wait())
    monkeypatch.setattr(writer, "QUEUE_BYTES", 9 * len(bench.signals.record()))
    recorder = writer.Recorder(header_of(bench, tmp_path / "run.mcap"), print)
    for record in bench.wait(0.5):
        recorder.add(record.tobytes())
    disk.set()
    while recorder._queue:
        disk.wait()
    recorder.add(bench.wait()[0].tobytes())
    path, lost = recorder.close()
    log = Log(path)
    assert log.ticks()["tick"]["index"].tolist() == [*range(10), 50]
    assert (log.notes, lost) == (["Gap in the log: 40 records were lost, from tick 10 on."], 40)


def test_a_stuck_disk_loses_no_fault(tmp_path, monkeypatch):
    disk = threading.Event()
    bench = Bench()
    monkeypatch.setattr(os, "fsync", lambda descriptor: disk.wait())
    monkeypatch.setattr(writer, "QUEUE_BYTES", 9 * len(bench.signals.record()))
    recorder = writer.Recorder(header_of(bench, tmp_path / "run.mcap"), print)
    for item in (*(record.tobytes() for record in bench.wait(0.5)), event(Code.FAULT, event(Code.OPERATOR_STOP))):
        recorder.add(item)
    disk.set()
    log = Log(recorder.close()[0])
    assert len(log.ticks()) == 10
    assert log.notes == ["Fault: stopped by the operator."]
    assert [(each.kind, each.cause.code) for each in log.events] == [(Kind.FAULT, Code.OPERATOR_STOP)]


def test_a_disk_that_syncs_slowly_gets_many_records_between_syncs(tmp_path, monkeypatch):
    bench = Bench()
    syncs = []
    monkeypatch.setattr(os, "fsync", syncs.append)  # Each takes 1 s, and nothing else takes any time.
    monkeypatch.setattr(writer, "time", SimpleNamespace(**vars(time) | {"monotonic": lambda: len(syncs)}))
    recorder = writer.Recorder(header_of(bench, tmp_path / "run.mcap"), print)
    for record in bench.wait(0.5):
        recorder.add(record.tobytes())
    assert (recorder.close()[1], len(syncs)) == (0, 2)


def test_the_index_of_a_long_log_is_whole_and_was_not_kept_in_memory(tmp_path, monkeypatch):
    bench = Bench()
    kept = []
    monkeypatch.setattr(writer, "SYNC_S", 0)  # A chunk for each record.
    monkeypatch.setattr(os, "fsync", lambda descriptor: kept.append(tracemalloc.get_traced_memory()[0]))
    records = [record.tobytes() for record in bench.wait(10)]
    tracemalloc.start()
    recorder = writer.Recorder(header_of(bench, tmp_path / "run.mcap"), print)
    for record in records:
        recorder.add(record)
    path, _ = recorder.close()
    tracemalloc.stop()
    assert kept[-2] - kept[100] < 150 * len(records)  # The library's entries take 500 bytes each.
    with open(path, "rb") as file:
        reader = make_reader(file)
        middle_ns = reader.get_summary().chunk_indexes[600].message_start_time
        second_part = reader.iter_messages(["/tick"], starting_at=middle_ns)
        assert [each.sequence for *_, each in second_part] == [*range(600, 1000)]
    assert [*tmp_path.iterdir()] == [recorder.path]


def test_a_full_pipe_drops_whole_records_and_no_message(monkeypatch):
    monkeypatch.setattr(pipes, "MAX_BACKLOG_BYTES", 20_000)
    bench = Bench()
    header = msgspec.structs.replace(header_of(bench, ""), fields=[("index", "<i8"), ("rest", "<f8", (1200,))])
    reading, writing = os.pipe()
    outbox = Outbox(writing)
    inbox = Inbox()
    items = []
    outbox.deliver(Ready(header, None))
    for index in range(100):
        outbox.record(np.full(1201, index).data.cast("B"))  # Longer than one atomic write.
        outbox.post(message(str(index)))
        if index % 20 == 19:
            items += inbox.feed(os.read(reading, 1 << 20))
    threading.Thread(target=outbox.deliver, args=(message("end"),)).start()
    while items[-1] != message("end"):
        items += inbox.feed(os.read(reading, 1 << 20))
    records = [set(np.frombuffer(item, int)) for item in items if isinstance(item, bytes)]
    assert 5 < len(records) < 100 and all(len(values) == 1 for values in records)
    assert [str(item) for item in items if isinstance(item, Event)] == [*map(str, range(100)), "end"]


def test_logs_go_to_the_state_folder_and_overwrite_nothing(cli, walked):
    log = cli("run", "khr3hv", "--fast", "--seconds", 0.1, "--json").json["log"]
    assert re.fullmatch(rf"{os.environ['XDG_STATE_HOME']}/rtcontrol/logs/.*khr3hv.*\.mcap", log)
    before = walked.read_bytes()
    result = cli("run", "khr3hv", "--fast", "--log", walked)
    assert (result.status, walked.read_bytes()) == (2, before) and "exists already" in result.err
