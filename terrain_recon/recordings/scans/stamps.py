"""Finds when each file of a folder was scanned."""

import re
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from terrain_recon.errors import InputError
from terrain_recon.files.table import read_table
from terrain_recon.messages.types import SECOND, STAMP_LIMIT
from terrain_recon.recordings.tum import SPELLINGS, read_tum

# Seconds since 1970, then their fraction: 1357847247.39, 1357847247_390000000 or 1357847247390000.
_EPOCH_NAME = re.compile(r"(?<![\d.])(1\d{9})(?:([._-]?)(\d{1,9}))?(?!\d)", re.ASCII)
_SECONDS_NAME = re.compile(r"\d{1,9}(\.\d+)?", re.ASCII)
_LAST_SECOND = STAMP_LIMIT // SECOND


def stamps_in_table(path: Path, count: int) -> list[int]:
    rows = list(read_table(path, {"stamp": SPELLINGS["stamp"] + " times"}, ["stamp"]).numbers(["stamp"]))
    if len(rows) != count:
        raise InputError(f"{path} has {len(rows)} times for {count} scans; give one line for each scan.")
    times = [time for _, (time,) in rows]
    # Epoch times are also written in milli-, micro- and nanoseconds.
    unit = next((Decimal(10) ** -n for n in (3, 6, 9) if 1e9 < float(times[0]) / 10**n < _LAST_SECOND), 1)
    stamps: list[int] = []
    for where, (time,) in rows:
        if not 0 <= float(time * unit) < _LAST_SECOND:
            raise InputError(f"{where}: {time:.6g} is no time in seconds.")
        stamps.append(round(time * unit * SECOND))
        if len(stamps) > 1 and stamps[-1] <= stamps[-2]:
            raise InputError(f"{where} is no later than the line before; list the times in order, with all digits.")
    return stamps


def stamps_in_names(files: list[Path]) -> list[int]:
    """Return the epoch time in each name, or an empty list unless every name holds one of its own."""
    matches = [match for file in files if (match := _EPOCH_NAME.search(file.stem))]
    widths = {len(match[3]) for match in matches if match[2] in ("_", "-")}
    # A stamp's two fields, printed with no padding, give nanoseconds of unequal widths.
    pad = str.rjust if len(widths) > 1 else str.ljust
    stamps = [int(match[1] + pad(match[3] or "", 9, "0")) for match in matches]
    return stamps if len(stamps) == len(files) and all(a != b for a, b in pairwise(sorted(stamps))) else []


def seconds_in_names(files: list[Path]) -> list[int]:
    """Return the stamps of files named for their seconds, such as 98.25.pcd, or an empty list for other names."""
    if not (all(_SECONDS_NAME.fullmatch(file.stem) for file in files) and any("." in file.stem for file in files)):
        return []
    stamps = [round(Decimal(file.stem) * SECOND) for file in files]
    return stamps if all(a < b for a, b in pairwise(stamps)) else []


def stamps_of_poses(path: Path | None, count: int) -> list[int]:
    """Return the stamps in a file of poses, or an empty list unless it has one stamped pose for each scan."""
    try:
        stamps = read_tum(path).stamps.tolist() if path else []
    except InputError:  # Whoever reads the poses says why.
        return []
    return stamps if len(stamps) == count and 0 <= stamps[0] <= stamps[-1] < STAMP_LIMIT else []
