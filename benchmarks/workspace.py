"""Where a section of the scoreboard finds its data, keeps its files and runs the product's commands."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import terrain_recon
from terrain_recon.messages.types import RawMessage
from terrain_recon.recordings.bag_writer import BagWriter

T = TypeVar("T")

# Commands run from here, so that they use the same copy of the package as this process does.
_PACKAGE_PARENT = Path(terrain_recon.__file__).resolve().parents[1]


class MissingDataError(Exception):
    """The real data that a section needs is absent, so the section is skipped."""


class CommandError(Exception):
    """A command of the product failed. The text is the last line that it printed."""


def default_cache() -> Path:
    """Return the folder in which prepared bags are kept between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "terrain_recon_benchmarks"


def run_command(*words: object) -> str:
    """Run `terrain-recon` with these arguments, and return its standard output."""
    command = [sys.executable, "-m", "terrain_recon", *map(str, words)]
    done = subprocess.run(command, cwd=_PACKAGE_PARENT, capture_output=True, text=True)
    if done.returncode:
        raise CommandError(done.stderr.strip().rpartition("\n")[2] or f"{words[0]} exited with {done.returncode}")
    return done.stdout


def write_bag(path: Path, messages: Iterable[RawMessage]) -> Path:
    """Write the messages as a ROS 2 bag, and return its path."""
    with BagWriter(path, overwrite=True) as bag:
        for message in messages:
            bag.write(message)
    return path


@dataclass(frozen=True)
class BuiltMap:
    """A map file, with the report of the run that built it."""

    path: Path
    report: dict[str, Any]


@dataclass(frozen=True)
class Workspace:
    """The folders of one section's run. All paths are absolute."""

    folder: Path  # for this section's own files
    data: Path | None  # real data, laid out as docs/benchmarks.md describes
    cache: Path
    quick: bool = False  # drives are cut short, which shows only that the benchmark runs

    def size(self, full: T, quick: T) -> T:
        """Choose between the size of a full run and that of a quick one."""
        return quick if self.quick else full

    def find(self, pattern: str) -> Path:
        """Return the first path in the data folder that matches a glob pattern, or raise `MissingDataError`."""
        found = sorted(self.data.glob(pattern)) if self.data else []
        if not found:
            raise MissingDataError(pattern)
        return found[0]

    def build(self, recording: Path, *options: object, name: str = "map") -> BuiltMap:
        """Map a recording with `terrain-recon build`. Unless it is resumed, an earlier map of that name is replaced."""
        path = self.folder / f"{name}.terrain"
        report = path.with_suffix(".json")
        mode = [] if "--resume" in options else ["--overwrite"]
        run_command("build", recording, "-o", path, "--report", report, *mode, *options)
        return BuiltMap(path, json.loads(report.read_text()))

    def cached(self, name: str, make: Callable[[Path], object], depends_on: Iterable[Path]) -> Path:
        """Return the path of a file or folder that `make` writes once.

        It is made again when one of the source files in `depends_on` changes, or for another data folder.
        """
        digest = hashlib.sha256(str(self.data).encode())
        for source in depends_on:
            digest.update(source.read_bytes())
        path = self.cache / digest.hexdigest()[:12] / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Another run may be making the same thing, and neither may see half of it.
            with tempfile.TemporaryDirectory(dir=path.parent) as draft:
                make(Path(draft) / name)
                if not path.exists():
                    shutil.move(Path(draft) / name, path)
        return path
