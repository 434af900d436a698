"""Tables of numbers, as programs write them and as spreadsheets save them."""

import csv
import math
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from terrain_recon.errors import InputError
from terrain_recon.files.text import read_text

_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*|,[0-9]+)?|[.,][0-9]+)(e[+-]?[0-9]{1,3})?|nan|inf|infinity)", re.I)
_COMMENT = re.compile(r'^\s*(%|//).*|(^|(?<=\s))#(?!N/A|[A-Z/0]+[!?])(?![^"]*"[^"]*$).*')  # not #REF!, nor in quotes
_FILLERS = {"field", "header", "pose", "pos", "position", "coord", "coordinate", "utm", "map", "local", "world", "in"}
_UNITS = {"m s sec seconds meters metres rad radians": "1", "km": "1e3", "cm": "1e-2", "mm ms": "1e-3", "us": "1e-6"}
_UNITS |= {"ns": "1e-9", "ft feet": "0.3048", "deg degrees °": str(math.pi / 180)}
_SCALES = {unit: Decimal(scale) for units, scale in _UNITS.items() for unit in units.split()}
_TOP_ROWS = 50  # that show the separator and may hold titles


@dataclass
class Table:
    path: Path
    rows: list[tuple[int, list[str]]]  # line numbers and cells
    columns: dict[str, int]  # empty with no header
    scales: list[Decimal]  # from each place's unit to SI

    def numbers(self, names: list[str], scaled: bool = True) -> Iterator[tuple[str, list[Decimal]]]:
        """Where each row is, and its named values. With no header, the names are those of the cells in order."""
        start = next((place for _, cells in self.rows for place, cell in enumerate(cells) if cell), 0)
        places = [self.columns[name] for name in names] if self.columns else range(start, start + len(names))
        scales = (scaled and self.scales) or [Decimal(1)] * max(len(self.scales), places[-1] + 1)
        for line, cells in self.rows:
            where = f"Line {line} of {self.path}"
            if any(cell.lower().rstrip(":") in ("total", "sum") for cell in cells):
                raise InputError(f"{where} is a row of totals; remove it.")
            if not max(places) < len(cells) <= len(scales):
                raise InputError(f"{where} has {len(cells)} values; write `{' '.join(names)}`, or name the columns.")
            for name, place in zip(names, places, strict=True):
                if not is_number(cells[place]):
                    raise InputError(f"{where}: {name} is {cells[place][:40]!r}; write a plain number, like 12.5.")
            yield where, [Decimal(cells[place].replace(",", ".")) * scales[place] for place in places]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def read_table(path: Path, spellings: dict[str, str], wanted: list[str]) -> Table:
    """A header must name all of one entry of `wanted`, such as "x y". `spellings` lists names, the best first."""
    text = unicodedata.normalize("NFKC", read_text(path)).replace("\N{MINUS SIGN}", "-").replace("\ufeff", "")
    lines = text.split("\n")
    bare = [_COMMENT.sub("", line) for line in lines]
    sample = [line for line in bare if line.strip()][:_TOP_ROWS]
    separator = max(";\t|, ", key=lambda mark: _share_of_numbers(_split(sample, mark, path)))
    rows = _split(bare, separator, path)
    width = statistics.mode([len(cells) for _, cells in rows[:_TOP_ROWS] if any(map(is_number, cells))][::-1] or [0])
    first = next((line for line, cells in rows if not _is_title(cells, width)), len(lines) + 1)
    rows = [row for row in rows if row[0] >= first]
    above = [(line, _headers(lines[line - 1], separator, path)) for line in range(1, first)[:-_TOP_ROWS:-1]]
    for names in (names for _, ways in above for names in ways):
        columns, scales = _columns(names, spellings)
        if any(set(entry.split()) <= columns.keys() for entry in wanted):
            return Table(path, [row for row in rows if row[1] != names], columns, scales)
    for line, (names, *_) in above:
        if len(names) == width and (_columns(names, spellings)[0] or (bare[line - 1] and separator != " ")):
            raise InputError(
                f"Line {line} of {path} names the columns {', '.join(names)[:80]!r}; "
                f"name them {' or '.join(f'`{entry}`' for entry in wanted)}, in any order."
            )
    return Table(path, rows, {}, [])


def _split(lines: Iterable[str], separator: str, path: Path) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, without their empty last cells."""
    if separator == " ":
        lines = (" ".join(line.replace('"', "").strip(",;| \t").split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, "\0".join(cell.strip(" \t'") for cell in row).rstrip("\0")) for row in reader]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {path} is not a row of a table; save it as CSV.") from error
    return [(line, row.split("\0")) for line, row in rows if row]


def _share_of_numbers(rows: list[tuple[int, list[str]]]) -> float:
    return sum(sum(map(is_number, cells)) / sum(map(bool, cells)) for _, cells in rows if len(cells) > 1)


def _is_title(cells: list[str], width: int) -> bool:
    """A row of data with one bad value is none."""
    numbers = sum(map(is_number, cells))
    return not next(filter(None, cells))[0].isdigit() and (not numbers or (len(cells) != width and numbers < width / 2))


def _headers(line: str, separator: str, path: Path) -> list[list[str]]:
    """The ways to part a line into names: as the data is parted, or at any separator."""
    line = line[:2000].lstrip("#%/ ")
    loose = re.split(r"[\s;|,]+", re.sub(r"\s+(?=[(\[])", "", line.strip()))
    return [cells for _, cells in _split([line], separator, path) if separator != " "] + [loose]


def _columns(names: list[str], spellings: dict[str, str]) -> tuple[dict[str, int], list[Decimal]]:
    parts = [[word for word in re.findall(r"[^\W_]+|°", name.lower()) if word not in _FILLERS] for name in names]
    scales = [_SCALES[words.pop()] if len(words) > 1 and words[-1] in _SCALES else Decimal(1) for words in parts]
    bare = ["".join(words) for words in parts]
    found = {key: bare.index(name) for key, known in spellings.items() for name in known.split()[::-1] if name in bare}
    return found, scales
