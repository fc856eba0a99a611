"""Reading a log, including one that is cut short or damaged.

A log is an MCAP file (https://mcap.dev/spec): a sequence of records, of which the chunks hold the compressed messages.

This module reads the records itself, because that is four times as fast as the mcap library's reader (0.036 s against
0.14 s for 20,000 ticks). The library makes a Python object for each message. Here, all ticks have the same size, so
consecutive ticks are taken from their chunk as one NumPy array.
"""

import contextlib
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Attachment, Channel
from mcap.writer import MCAP0_MAGIC

from rtcontrol.errors import InputError
from rtcontrol.events import Event, Sample
from rtcontrol.files import check_format
from rtcontrol.log.header import CDR_PREFIX, FORMAT, NOTE_TOPIC, RUN_ATTACHMENT, SAMPLE_TOPIC, TICK_TOPIC, Header
from rtcontrol.log.notes import decode_note, decode_sample
from rtcontrol.state import Table

RECORD_HEADER = struct.Struct("<BQ")  # Every MCAP record begins with its opcode and the length of its body.
MESSAGE_HEADER = struct.Struct("<HIQQ")  # The channel, a sequence number, the log time and the publish time.
CHANNEL_ID_BYTES = 2
# The start and end times, the decompressed size and its CRC, the length of the compression's name, that name ("zstd"),
# and the compressed size.
CHUNK_HEADER = struct.Struct("<QQQII4sQ")
MAX_RECORD_BYTES = 300 << 20  # This is more than the largest policy file. A longer record must be damaged.
DAMAGE_ERRORS = (McapError, struct.error, zstandard.ZstdError, ValueError, KeyError)  # What damaged bytes can raise.


class Log:
    """A log file of `rtcontrol run`. `header` describes the run, and `ticks` or `batches` reads what was recorded.

    `events`, `notes`, `note_ticks`, `cut_short` and `damaged` are final only after the ticks have been read to the end.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.events: list[Event] = []
        self.notes: list[str] = []  # The text of each event, as it was worded during the run.
        self.on_sample: Callable[[Sample], None] = lambda sample: None  # Called with each sample, as it is read.
        self.note_ticks: list[int] = []  # For each note, how many ticks came before it.
        self.cut_short = False  # Whether the end of the log is missing, as after a power loss.
        self.damaged = False  # Whether reading stopped at damaged bytes. If so, `cut_short` is true too.
        self.share_read = 0.0  # How far through the file the reading is, from 0 to 1.
        attached: dict[str, bytes] = {}
        try:
            for opcode, body, _ in self._chunks_and_attachments():
                if opcode == Opcode.CHUNK:
                    break
                if opcode == Opcode.ATTACHMENT:
                    if zlib.crc32(body[:-4]) != int.from_bytes(body[-4:], "little"):
                        raise InputError(f"{path}: its copy of the run's robot or policy is damaged. Copy it again.")
                    attachment = Attachment.read(ReadDataStream(BytesIO(body)))
                    attached[attachment.name] = attachment.data
            run = attached[RUN_ATTACHMENT]
            check_format(msgspec.json.decode(run, type=dict[str, Any]), FORMAT, str(path))
            header = msgspec.json.decode(run, type=Header)
            header.record["tick"]  # Raises an error unless the header describes a valid record.
        except InputError:
            raise
        except (*DAMAGE_ERRORS, TypeError):
            if self.cut_short:
                raise InputError(f"{path}: this log is cut short before its first record. Copy it again.") from None
            raise InputError(
                f"{path}: this is not a log of `rtcontrol run`: it does not describe a run. "
                "Give the .mcap file that `run` named when it ended."
            ) from None
        self.header = header.with_policies(attached)

    def ticks(self) -> Table:
        """Return all ticks as one structured array, with a field for each logged signal."""
        # Read one batch that has room for all ticks. Joining smaller batches would take twice the memory.
        dtype = self.header.record
        max_bytes = 0
        with contextlib.suppress(*DAMAGE_ERRORS):
            for opcode, body, _ in self._chunks_and_attachments():
                if opcode == Opcode.CHUNK:
                    decompressed_size = CHUNK_HEADER.unpack_from(body)[2]
                    max_bytes += min(decompressed_size, MAX_RECORD_BYTES)
        batches = list(self.batches(max_bytes // dtype.itemsize + 1))
        return batches[0] if batches else np.zeros(0, dtype)

    def batches(self, size: int = 4096) -> Iterator[Table]:
        """Yield the ticks as structured arrays of `size` rows. The last array may be shorter."""
        dtype = self.header.record
        batch = np.empty((size, dtype.itemsize), np.uint8)
        filled = 0
        for block in self._tick_blocks():
            while len(block):
                count = min(len(block), size - filled)
                batch[filled : filled + count] = block[:count]
                block = block[count:]
                filled += count
                if filled == size:
                    yield batch.view(dtype)[:, 0]
                    batch = np.empty_like(batch)
                    filled = 0
        if filled:
            yield batch[:filled].view(dtype)[:, 0]

    def _tick_blocks(self) -> Iterator[Table]:
        """Yield blocks of consecutive ticks, with a row of bytes for each tick. Collect the notes on the way."""
        self.events = []
        self.notes = []
        self.note_ticks = []
        topics: dict[int, str] = {}  # By channel id.
        tick_count = 0
        try:
            for opcode, body, complete in self._chunks_and_attachments():
                if opcode != Opcode.CHUNK:
                    continue
                for item in _read_chunk(_decompress(body, complete), topics, self.header.record.itemsize):
                    if isinstance(item, bytes):
                        text, happened = decode_note(item)
                        self.events.append(happened)
                        self.notes.append(text)
                        self.note_ticks.append(tick_count)
                    elif isinstance(item, Sample):
                        self.on_sample(item)
                    else:
                        tick_count += len(item)
                        yield item
        except DAMAGE_ERRORS:
            self.cut_short = True
            self.damaged = True

    def _chunks_and_attachments(self) -> Iterator[tuple[int, bytes, bool]]:
        """Yield the opcode and the body of each chunk and attachment, and whether the file holds all of that body."""
        try:
            if self.path.exists() and not self.path.is_file():
                raise InputError(f"{self.path}: expected a log file, found a folder or a device.")
            with self.path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
                    raise ValueError
                # A power loss can leave zeros at the end of the file. No record has the opcode 0, so stop there.
                while len(record_header := file.read(RECORD_HEADER.size)) == RECORD_HEADER.size and record_header[0]:
                    opcode, length = RECORD_HEADER.unpack(record_header)
                    complete = file.tell() + length <= size
                    self.share_read = file.tell() / size
                    if length > MAX_RECORD_BYTES:
                        raise ValueError
                    if opcode == Opcode.CHUNK or (opcode == Opcode.ATTACHMENT and complete):
                        yield opcode, file.read(length), complete
                    else:
                        file.seek(length, os.SEEK_CUR)
                    if opcode == Opcode.FOOTER and file.read() == MCAP0_MAGIC:
                        return
                self.cut_short = True
        except OSError as error:
            raise InputError(f"{self.path}: cannot be read ({error.strerror}). Check the path.") from None


def _read_chunk(data: bytes, topics: dict[int, str], tick_bytes: int) -> Iterator[Table | bytes | Sample]:
    """Yield the messages in a decompressed chunk: notes as bytes, samples, and consecutive ticks as one array.

    Channels that the chunk declares are added to `topics`. Messages on any other topic are skipped.
    """
    start = 0
    while start + RECORD_HEADER.size <= len(data):
        opcode, length = RECORD_HEADER.unpack_from(data, start)
        body = start + RECORD_HEADER.size
        end = body + length
        if end > len(data):  # The file ends inside this record.
            return
        if opcode == Opcode.CHANNEL:
            channel = Channel.read(ReadDataStream(BytesIO(data[body:end])))
            topics[channel.id] = channel.topic
        elif opcode == Opcode.MESSAGE:
            topic = topics[MESSAGE_HEADER.unpack_from(data, body)[0]]
            if topic == NOTE_TOPIC:
                yield data[body + MESSAGE_HEADER.size : end]
            elif topic == SAMPLE_TOPIC:
                yield decode_sample(data[body + MESSAGE_HEADER.size : end])
            elif topic == TICK_TOPIC:
                if length != MESSAGE_HEADER.size + len(CDR_PREFIX) + tick_bytes:
                    raise ValueError("a tick has the wrong size")
                messages = _consecutive_messages(data, start, end - start)
                yield messages[:, -tick_bytes:]
                end = start + messages.size
        start = end


def _consecutive_messages(data: bytes, start: int, size: int) -> Table:
    """Return, as rows of bytes, the message record at `start` and those after it of the same `size` and channel."""
    prefix = data[start : start + RECORD_HEADER.size + CHANNEL_ID_BYTES]
    end = start + size
    while data.startswith(prefix, end) and end + size <= len(data):
        end += size
    return np.frombuffer(data, np.uint8, end - start, start).reshape(-1, size)


def _decompress(chunk: bytes, complete: bool) -> bytes:
    """Return the records in a chunk. Raise one of DAMAGE_ERRORS if the chunk is damaged.

    `complete` is false if the file ends inside the chunk. Whatever can be decompressed is then returned.
    """
    if not complete and len(chunk) < CHUNK_HEADER.size:
        return b""
    _, _, size, crc, _, compression, _ = CHUNK_HEADER.unpack_from(chunk)
    if compression != b"zstd" or size > MAX_RECORD_BYTES:
        raise ValueError
    data = zstandard.ZstdDecompressor().stream_reader(memoryview(chunk)[CHUNK_HEADER.size :]).read(size)
    if complete and zlib.crc32(data) != crc:
        raise ValueError
    return data
