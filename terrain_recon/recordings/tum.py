"""TUM trajectories: one pose a line, as `stamp x y z qx qy qz qw`, with the stamp in seconds."""

import math
import re
from decimal import Decimal
from pathlib import Path

from terrain_recon.errors import InputError
from terrain_recon.files.text import read_text
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, StampedPose

_COLUMNS = ("stamp", "x", "y", "z", "qx", "qy", "qz", "qw")
_LAYOUT = " ".join(_COLUMNS)
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?|nan|inf|infinity)", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's #REF!
_ALIASES = {"stamp": "(time|timestamp|stamp|t|ts|sec|secs|seconds)"} | {
    **{axis: f"(t|p|pos|position)?{axis}" for axis in "xyz"},
    **{f"q{axis}": f"(q|quat|quaternion|orientation){axis}" for axis in "xyzw"},
}
_MAX_SECONDS = 2**32
_MAX_COORDINATE = 1e9


def tum_line(pose: StampedPose) -> str:
    seconds, nanoseconds = divmod(abs(pose.stamp), SECOND)
    position = " ".join(f"{value:.6f}" for value in pose.pose.translation)
    quaternion = " ".join(f"{value:.9f}" for value in pose.pose.quaternion)
    return f"{'-' if pose.stamp < 0 else ''}{seconds}.{nanoseconds:09d} {position} {quaternion}\n"


def is_tum_file(path: Path) -> bool:
    """Whether the file is empty or begins like one that `tum_line` made."""
    with path.open("rb") as file:
        cells = file.readline(1000).decode("ascii", errors="replace").split()
    return not path.stat().st_size or (len(cells) == len(_COLUMNS) and all(map(_NUMBER.fullmatch, cells)))


def read_tum(path: Path) -> list[StampedPose]:
    """The file's poses in stamp order, without the rows in which tracking was lost (NaN, or a zero quaternion).

    A header row that names all eight columns sets their order.
    """
    order = list(range(len(_COLUMNS)))
    width = len(_COLUMNS)
    poses: dict[int, StampedPose] = {}
    rows = 0
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not rows and (header := _header(line)):
            order, width = header
            continue
        cells = _cells(_COMMENT.sub("", line))
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        if not cells or line.lstrip().startswith(("%", "//")) or _header(line) or (not rows and numbers < 4):
            continue
        rows += 1
        if pose := _pose(cells, order, width, f"{path}, line {number}"):
            if pose.stamp in poses and math.dist(poses[pose.stamp].pose.translation, pose.pose.translation) > 1e-3:
                raise InputError(
                    f"{path}, line {number}: another pose has the stamp {cells[order[0]]} too; "
                    "save the stamps with all their digits."
                )
            poses[pose.stamp] = pose
    if not poses:
        raise InputError(f"{path} holds no usable pose; each line must read `{_LAYOUT}`.")
    return [poses[stamp] for stamp in sorted(poses)]


def _cells(line: str) -> list[str]:
    line = line.replace("\u2212", "-").replace("\ufeff", "").strip()
    if quoted := re.fullmatch(r'"[^"]*"(\s*,\s*"[^"]*")+', line):
        line = re.sub(r'"\s*,\s*"', ";", quoted.group())
    line = line.replace('"', "").replace("'", "").strip(",;| \t")
    cells = [cell for cell in re.split(r"\s*[;|]\s*|\s+", line) if cell]
    # Where something else parts the columns, a comma within one is a decimal comma.
    if len(cells) >= len(_COLUMNS) and not any(cell.startswith(",") or cell.endswith(",") for cell in cells):
        return [cell.replace(",", ".") for cell in cells]
    return re.split(r"\s*[,;|]\s*|\s+", line) if line else []


def _header(line: str) -> tuple[list[int], int] | None:
    """Where each of the eight columns is, and how many there are."""
    if "q" not in line.lower() and "orientation" not in line.lower():
        return None
    bare = re.sub(r"\s*[(\[].*?[)\]]", "", line[:2000].lower()).lstrip("#%/ ")
    names = [re.sub(r"[_.\-]", "", name) for name in _cells(bare)]
    found = [[i for i, name in enumerate(names) if re.fullmatch(_ALIASES[column], name)] for column in _COLUMNS]
    return ([places[0] for places in found], len(names)) if all(len(places) == 1 for places in found) else None


def _pose(cells: list[str], order: list[int], width: int, where: str) -> StampedPose | None:
    if len(cells) != width:
        kind = " (12 are a KITTI pose matrix, which has no stamp)" if len(cells) == 12 else ""
        raise InputError(f"{where} has {len(cells)} values{kind}, but a TUM line has {width}: `{_LAYOUT}`.")
    texts = [cells[index] for index in order]
    for name, text in zip(_COLUMNS, texts, strict=True):
        if not _NUMBER.fullmatch(text):
            raise InputError(f"{where}: {name} is {text[:40]!r}, which is no plain number; write it like 12.5.")
    seconds, *values = map(float, texts)
    if not math.isfinite(seconds):
        raise InputError(f"{where}: the stamp is {texts[0][:40]}; give the time in seconds, or remove the line.")
    if abs(seconds) >= _MAX_SECONDS:
        raise InputError(f"{where}: the stamp {texts[0][:40]} is not in seconds; divide milli- or nanoseconds first.")
    norm = math.hypot(*values[3:])
    if not all(abs(value) < _MAX_COORDINATE for value in values) or norm == 0:
        return None
    if abs(norm - 1) > 0.1:
        raise InputError(f"{where}: the quaternion has length {norm:.3g}, not 1; the columns must be `{_LAYOUT}`.")
    return StampedPose(round(Decimal(texts[0]) * SECOND), Transform.from_quaternion(values[:3], values[3:]))
