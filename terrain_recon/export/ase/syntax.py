"""Parses the grammar of ASE, `*KEYWORD value ... { more entries }`, without regard to what the entries mean."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import InputError

MAX_NESTING = 64
_ROWS_AT_ONCE = 50_000

_TOKEN = re.compile(r'\*(?P<keyword>\w+)|"(?P<string>[^"\n]*)"?|(?P<brace>[{}])|(?P<word>[^\s{}"*]+)')
_BRACE = re.compile(r'"[^"\n]*"?|(?P<brace>[{}])')
_NOT_FINITE = re.compile(r"[-+]?1[.,]#\S*|[-+]?nan\S*", re.IGNORECASE)  # as Windows prints them: -1.#IND

# Blocks of many like rows. They are read in bulk, and only when asked for.
_TABLES = {
    *("MESH_VERTEX_LIST", "MESH_FACE_LIST", "MESH_TVERTLIST", "MESH_TFACELIST"),
    *("MESH_CVERTLIST", "MESH_CFACELIST", "MESH_NORMALS"),
}


@dataclass(frozen=True)
class AseSource:
    """The name and the text of an ASE file."""

    name: str
    text: str = field(repr=False)

    def error(self, position: int, problem: str) -> InputError:
        """Return an error that names the line of a position in the text."""
        line = self.text.count("\n", 0, position) + 1
        return InputError(f"{self.name}, line {line}: {problem}; correct it or export the scene again.")


@dataclass(eq=False)
class AseEntry:
    """One `*KEYWORD`, with its values and the entries of its block. A table's block is left unparsed."""

    source: AseSource
    keyword: str
    start: int
    end: int = 0  # of a table
    values: list[str] = field(default_factory=list)
    children: list["AseEntry"] = field(default_factory=list)

    def error(self, problem: str) -> InputError:
        return self.source.error(self.start, f"*{self.keyword} {problem}")

    def all(self, *keywords: str) -> list["AseEntry"]:
        return [child for child in self.children if child.keyword in keywords]

    def first(self, keyword: str) -> "AseEntry | None":
        return next((child for child in self.children if child.keyword == keyword), None)

    def text(self, keyword: str) -> str:
        """Return the values of the first child with this keyword as one string, which is empty if there is none."""
        child = self.first(keyword)
        return " ".join(child.values) if child else ""

    def number(self, keyword: str, default: float) -> float:
        """Return the number of the first child with this keyword, or `default` if there is none."""
        child = self.first(keyword)
        return child.numbers(1)[0] if child else default

    def numbers(self, count: int) -> list[float]:
        """Return this entry's first values, which must be finite numbers."""
        if len(self.values) < count:
            raise self.error(f"needs {count} numbers, not {len(self.values)}" if count > 1 else "needs a number")
        numbers = [_to_number(word) for word in self.values[:count]]
        for word, number in zip(self.values, numbers, strict=False):
            if number is None or not abs(number) < 1e15:
                raise self.error(f"holds {word[:30]!r}, which is not a usable number")
        return [number or 0.0 for number in numbers]

    def rows(self, keyword: str) -> Iterator[re.Match[str]]:
        """Find the rows of a table. Group 1 runs up to the next row, so it holds any other entries in between."""
        pattern = re.compile(rf"\*{keyword}\b([^*]*(?:\*(?!{keyword}\b)[^*]*)*)", re.IGNORECASE)
        return pattern.finditer(self.source.text, self.start, self.end)

    def row_error(self, keyword: str, row: int, problem: str) -> InputError:
        match = next(itertools.islice(self.rows(keyword), row, None))
        return self.source.error(match.start(), f"*{keyword} {problem}")

    def table(self, keyword: str, columns: int) -> NDArray[np.float64]:
        """Return the first numbers of each row of a table. Labels such as `A:` are skipped, and NaN is allowed."""
        pattern = re.compile(rf"\*{keyword}\b([^*{{}}]*)", re.IGNORECASE)
        matches = pattern.finditer(self.source.text, self.start, self.end)
        parts = [np.zeros((0, columns))]
        while texts := [match[1] for match in itertools.islice(matches, _ROWS_AT_ONCE)]:
            lines = _without_labels("*".join(texts)).split("*")
            rows = [line.split(None, columns)[:columns] for line in lines]
            try:
                parts.append(np.array(rows, float).reshape(len(rows), columns))
            except ValueError:
                parts.append(self._read_slowly(keyword, rows, columns, sum(map(len, parts))))
        return np.concatenate(parts)

    def _read_slowly(self, keyword: str, rows: list[list[str]], columns: int, first_row: int) -> NDArray[np.float64]:
        """Convert rows word by word, which reads Windows' forms of NaN and finds the row that is at fault."""
        numbers = [[_to_number(word) for word in row] for row in rows]
        for index, row in enumerate(numbers):
            if len(row) < columns or None in row:
                found = " ".join(rows[index])[:60]
                raise self.row_error(keyword, first_row + index, f"needs {columns} numbers, not {found!r}")
        return np.array(numbers, float)


def parse(source: AseSource) -> AseEntry:
    """Return an entry whose children are the top-level entries of the file."""
    root = AseEntry(source, "", 0)
    current = root
    blocks = [root]
    position = 0
    while token := _TOKEN.search(source.text, position):
        position = token.end()
        if token["keyword"]:
            current = AseEntry(source, token["keyword"].upper(), token.start())
            blocks[-1].children.append(current)
        elif token["brace"] == "{" and current.keyword in _TABLES:
            position = _block_end(current, position)
            current.end = position
            current = AseEntry(source, "", position)
        elif token["brace"] == "{":
            if len(blocks) > MAX_NESTING:
                raise source.error(token.start(), f"blocks are nested more than {MAX_NESTING} deep")
            blocks.append(current)
            current = AseEntry(source, "", position)
        elif token["brace"] == "}":
            if blocks.pop() is root:
                raise source.error(token.start(), "this brace closes no block")
            current = AseEntry(source, "", position)
        else:
            current.values.append(token["word"] or token["string"])
    if len(blocks) > 1:
        raise _never_closed(blocks[-1])
    return root


def _block_end(entry: AseEntry, position: int) -> int:
    """Return the position just past the brace that closes the block in which `position` lies."""
    text = entry.source.text
    end = text.find("}", position)
    if end >= 0 and text.find("{", position, end) < 0 and text.find('"', position, end) < 0:  # as in nearly all tables
        return end + 1
    depth = 1
    for match in _BRACE.finditer(text, position):
        depth += {"{": 1, "}": -1, None: 0}[match["brace"]]
        if depth == 0:
            return match.end()
        if depth > MAX_NESTING:
            raise entry.source.error(match.start(), f"blocks are nested more than {MAX_NESTING} deep")
    raise _never_closed(entry)


def _never_closed(entry: AseEntry) -> InputError:
    return entry.source.error(entry.start, "the block that opens here is never closed, so the file may be cut short")


def _without_labels(text: str) -> str:
    """Remove the labels of a face's corners, and turn decimal commas into points."""
    for label in ("A:", "B:", "C:", "a:", "b:", "c:", ":"):
        text = text.replace(label, " ")
    return text.replace(",", ".")


def _to_number(word: str) -> float | None:
    """Return the value of a word, or None if it is not a number."""
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return math.nan if _NOT_FINITE.fullmatch(word) else None
