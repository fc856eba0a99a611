"""From one or two logs to the files of a report: the page, and optionally a CSV file for each log."""

import csv
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from rtcontrol.errors import InputError, require_extra
from rtcontrol.files import refuse_to_overwrite, require_folder_of, starts_with, write_bytes
from rtcontrol.log.channels import channels
from rtcontrol.log.reader import Log
from rtcontrol_tools.report.analyse import analyse
from rtcontrol_tools.report.checks.finding import Finding
from rtcontrol_tools.report.clock import Clock
from rtcontrol_tools.report.compare import Comparison, compare
from rtcontrol_tools.report.page import OPENING, page
from rtcontrol_tools.report.summary import Summary

FORMULA_STARTS = tuple("=+-@\t\r")  # A spreadsheet takes a cell that starts with one of these for a formula.
CSV_BATCH_TICKS = 1024
Progress = Callable[[float], None]  # Receives the fraction of the work that is done.


class Report(msgspec.Struct, frozen=True):
    """What `rtcontrol report --json` prints."""

    logs: list[Summary]
    comparison: Comparison | None  # The verdict, if there are two logs.
    differences: list[Finding]  # How the two logs differ.
    page: str  # The path of the page.
    csv: list[str]  # The paths of the CSV files.


def report(
    logs: Sequence[str | Path],
    page_path: str | Path | None = None,
    csv_paths: Sequence[str | Path] = (),
    progress: Progress = lambda fraction: None,
) -> Report:
    """Analyse one or two logs, write their page, and export their channels to `csv_paths`.

    The page goes beside the last log by default. It may replace an earlier report, and nothing else is overwritten.
    """
    require_extra("report", "plotly")
    paths = [Path(log) for log in logs]
    if len(paths) not in (1, 2) or len(csv_paths) not in (0, len(paths)):
        raise InputError(
            f"Found {len(paths)} logs and {len(csv_paths)} CSV files. Give one or two logs and, if --csv names files, "
            "one for each log."
        )
    opened = [Log(path) for path in paths]
    target = Path(page_path or paths[-1].with_name("-vs-".join(path.stem for path in paths) + ".html"))
    _check_targets(target, [Path(path) for path in csv_paths])

    def progress_of(job: int) -> Progress:
        return lambda fraction: progress((job + fraction) / (len(paths) + len(csv_paths)))

    analysed = [analyse(path, progress_of(job), for_comparison=len(paths) == 2) for job, path in enumerate(paths)]
    with np.errstate(invalid="ignore", over="ignore"):  # The log of a faulty run can hold any number.
        comparison, differences, footfalls = compare(*analysed) if len(analysed) == 2 else (None, [], [])
        write_bytes(target, page(analysed, comparison, differences, footfalls))
    for job, (log, path) in enumerate(zip(opened, csv_paths, strict=False), len(paths)):
        write_csv(log, Path(path), progress_of(job))
    summaries = [summary for summary, _ in analysed]
    return Report(summaries, comparison, differences, str(target), [str(path) for path in csv_paths])


def write_csv(log: Log, path: Path, progress: Progress = lambda fraction: None) -> None:
    """Write a row for each tick and a column for each channel, at full precision. NaN and infinity become empty cells.

    If the writing fails or is interrupted, the file is removed, because it could be mistaken for the whole log.
    """
    try:
        file = path.open("xb")
        try:
            with file:
                _write_rows(log, file, progress)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written in full ({error.strerror}). Choose another place.") from None


def _write_rows(log: Log, file: BinaryIO, progress: Progress) -> None:
    joints = list(log.header.robot.joints)
    names = channels(np.zeros(0, log.header.record), joints)
    titles = [f"'{name}" if name.startswith(FORMULA_STARTS) else name for name in names]
    heading = io.StringIO()
    csv.writer(heading).writerow(["time_s", *titles])
    file.write(heading.getvalue().encode())

    clock = Clock(log)
    for records in log.batches(CSV_BATCH_TICKS):
        columns = [clock.times_s(records), *channels(records, joints).values()]
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        # Rows of numbers in JSON are nearly CSV, and msgspec writes them ten times as fast as the `csv` module does.
        as_json = msgspec.json.encode(rows)
        file.write(as_json[2:-2].replace(b"],[", b"\r\n").replace(b"null", b"") + b"\r\n")
        progress(log.share_read)


def _check_targets(page_path: Path, csv_paths: list[Path]) -> None:
    """Refuse, before any work is done, a file that would be overwritten or could not be written."""
    if not starts_with(page_path, OPENING.encode()):
        refuse_to_overwrite(page_path, "It is not a report: move it, or choose another name with --out.")
    for path in csv_paths:
        refuse_to_overwrite(path)
        require_folder_of(path, str(path))
    targets = [page_path, *csv_paths]
    if len({path.resolve() for path in targets}) < len(targets):
        raise InputError("The page and each CSV file need a name of their own. Give them with --out and --csv.")
