"""Reads tables of numbers, as programs write them and as spreadsheets save them."""

import csv
import itertools
import math
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from terrain_recon.errors import InputError
from terrain_recon.files.text import decode_text, read_undecoded

MAX_TABLE_BYTES = 300_000_000
MAX_ROWS = 3_000_000
MAX_LINE = 100_000  # characters

_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*|,[0-9]+)?|[.,][0-9]+)(e[+-]?[0-9]{1,3})?|nan|inf|infinity)", re.I)
_COMMENT = re.compile(r"^\s*(%|//|```)|(?<!\S)#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #REF!
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")  # beside a decimal point, its comma may part thousands
_FILLERS = {"field", "header", "pose", "pos", "position", "coord", "coordinate", "utm", "map", "local", "world", "in"}
_UNITS = {"m s sec seconds meters metres rad radians": "1", "km": "1e3", "cm": "1e-2", "mm ms": "1e-3", "us": "1e-6"}
_UNITS |= {"ns": "1e-9", "ft feet": "0.3048", "deg degrees °": str(math.pi / 180)}
_SCALES = {unit: Decimal(scale) for units, scale in _UNITS.items() for unit in units.split()}
_TOP_ROWS = 50  # that show the separator and may hold titles


Row = tuple[int, list[str]]  # a line number and the cells


@dataclass
class Table:
    """An open table, whose separator and header have been found."""

    path: Path
    rows: Iterator[Row]  # read as they are asked for, once
    first: list[str]  # the first row's cells; empty with no rows
    columns: dict[str, int]  # empty with no header
    scales: list[Decimal]  # from each place's unit to SI; longitude and latitude stay in degrees

    def numbers(self, names: list[str]) -> Iterator[tuple[str, list[Decimal]]]:
        """Yield each row's place in the file, in words, and its named values in SI units.

        With no header, the names are those of the cells in order.
        """
        filled = [place for place, cell in enumerate(self.first) if cell]
        in_order = filled[: len(names)] if len(filled) >= len(names) else range(len(names))
        places = [self.columns[name] for name in names] if self.columns else in_order
        scales = self.scales or [Decimal(1)] * (places[-1] + 1)
        last = max(places)
        for line, cells in self.rows:
            where = f"Line {line} of {self.path}"
            if len(cells) > len(names) and any(cell.lower().rstrip(":") in ("total", "sum") for cell in cells):
                raise InputError(f"{where} is a row of totals; remove it.")
            if not last < len(cells) <= len(scales):
                raise InputError(f"{where} has {len(cells)} values; write `{' '.join(names)}`, or name the columns.")
            for name, place in zip(names, places, strict=True):
                cell = cells[place]
                if not _NUMBER.fullmatch(cell) or (_GROUPED.fullmatch(cell) and any("." in cells[at] for at in places)):
                    raise InputError(f"{where}: {name} is {cell[:40]!r}; write a plain number, like 12.5.")
            yield where, [Decimal(cells[place].replace(",", ".")) * scales[place] for place in places]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def read_table(path: Path, spellings: dict[str, str], wanted: list[str], most_rows: int = MAX_ROWS) -> Table:
    """Open a table, finding its separator, its first row of data and its header.

    `spellings` gives the names that each column may have, the best first. A header must name all the columns of one
    entry of `wanted`, such as "x y".
    """
    text = _text_of(path, most_rows)
    sample = list(itertools.islice(filter(str.strip, map(_without_comment, _lines(text, path))), _TOP_ROWS))
    separator = max(";\t|, ", key=lambda mark: _share_of_numbers(_split(sample, mark, path)))
    widths = [len(cells) for _, cells in _split(sample, separator, path) if any(map(is_number, cells))]
    width = statistics.mode(widths[::-1] or [0])
    rows = _split(map(_without_comment, _lines(text, path)), separator, path)
    first = next((row for row in rows if not _is_title(row[1], width)), (0, []))
    rows = itertools.chain([first] if first[1] else [], rows)
    top = list(itertools.islice(enumerate(_lines(text, path), 1), max(first[0] - _TOP_ROWS, 0), max(first[0] - 1, 0)))
    above = [(number, line, _headers(line, separator, path)) for number, line in reversed(top)]
    for names in (names for *_, ways in above for names in ways):
        columns, scales = _columns(names, spellings)
        if any(set(entry.split()) <= columns.keys() for entry in wanted):
            return Table(path, (row for row in rows if row[1] != names), first[1], columns, scales)
    for number, line, (names, *_) in above:
        if (
            names
            and len(names) == width
            and (_columns(names, spellings)[0] or (_without_comment(line) and separator != " "))
        ):
            raise InputError(
                f"Line {number} of {path} names the columns {', '.join(names)[:80]!r}; "
                f"name them {' or '.join(f'`{entry}`' for entry in wanted)}, in any order."
            )
    return Table(path, rows, first[1], {}, [])


def _text_of(path: Path, most_rows: int) -> str:
    data = read_undecoded(path, MAX_TABLE_BYTES)
    if (data.count(b"\n") or data.count(b"\r")) > most_rows + _TOP_ROWS:  # decoding takes several copies
        raise InputError(f"{path} has more than the limit of {most_rows:,} rows; thin it out.")
    return decode_text(data, path)


def _lines(text: str, path: Path) -> Iterator[str]:
    for match in re.finditer(r"(?m)^.*", text):
        if match.end() - match.start() > MAX_LINE:
            raise InputError(f"{path} has a line longer than the limit of {MAX_LINE:,} characters; it is no table.")
        yield unicodedata.normalize("NFKC", match[0]).replace("\N{MINUS SIGN}", "-").replace("\ufeff", "")


def _without_comment(line: str) -> str:
    comment = ("#" in line or "%" in line or "//" in line or "`" in line) and _COMMENT.search(line)
    return line[: comment.start()] if comment and line.count('"', 0, comment.start()) % 2 == 0 else line


def _split(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    """Yield the rows that are not blank, without their empty last cells."""
    if separator == " ":
        lines = (" ".join(line.replace('"', "").strip(",;| \t").split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip(" \t'") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {path} is not a row of a table; save it as CSV.") from error


def _share_of_numbers(rows: Iterable[Row]) -> float:
    """Score a separator by the share of numbers among the cells that it gives, summed over the rows."""
    return sum(sum(map(is_number, cells)) / sum(map(bool, cells)) for _, cells in rows if len(cells) > 1)


def _is_title(cells: list[str], width: int) -> bool:
    """Whether a row is a title or a header. A row of data with one bad value is neither."""
    numbers = sum(map(is_number, cells))
    return not next(filter(None, cells))[0].isdigit() and (not numbers or (len(cells) != width and numbers < width / 2))


def _headers(line: str, separator: str, path: Path) -> list[list[str]]:
    """Return the ways to part a line into names: as the data is parted, or at any separator."""
    line = line[:2000].lstrip("#%/ ")
    loose = re.split(r"[\s;|,]+", re.sub(r"\s+(?=[(\[])", "", line.strip()))
    return [loose] if separator == " " else [next(_split([line], separator, path), (0, []))[1], loose]


def _columns(names: list[str], spellings: dict[str, str]) -> tuple[dict[str, int], list[Decimal]]:
    """Return the place of each known column in a header, and the factor from each place's unit to SI."""
    parts = [[word for word in re.findall(r"[^\W_]+|°", name.lower()) if word not in _FILLERS] for name in names]
    scales = [_SCALES[words.pop()] if len(words) > 1 and words[-1] in _SCALES else Decimal(1) for words in parts]
    bare = ["".join(words) for words in parts]
    scales = [Decimal(1) if name.startswith(("lat", "lon", "lng")) else x for name, x in zip(bare, scales, strict=True)]
    found = {key: bare.index(name) for key, known in spellings.items() for name in known.split()[::-1] if name in bare}
    return found, scales
