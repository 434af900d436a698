"""Runs sections of the scoreboard, and shows how their figures differ from the baseline."""

import argparse
import fnmatch
import json
import os
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.figures import Change, Figures, Value
from benchmarks.workspace import MissingDataError, Workspace, default_cache

Section = Callable[[Workspace], Figures]
Baseline = dict[str, dict[str, Value]]  # by section, then by figure

BASELINE = Path(__file__).with_name("baseline.json")


def run_sections(sections: Mapping[str, Section], description: str | None, words: Sequence[str] | None = None) -> int:
    """Run the sections that the command line selects. Return 1 if a figure got worse or a section failed, else 0."""
    parser = _parser(description)
    options = parser.parse_args(words)
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder.")
    if options.quick and options.update:
        parser.error("A quick run cannot be the baseline.")
    for pattern in options.sections:
        if not any(_matches(name, pattern) for name in sections):
            parser.error(f"No section matches {pattern}; --list shows them.")
    chosen = [name for name in sections if any(_matches(name, pattern) for pattern in options.sections or ["*"])]
    if options.list:
        print("\n".join(chosen))
        return 0

    outcomes: Counter[str] = Counter()
    for name in chosen:
        outcomes.update(_run_section(name, sections[name], options))
    print("\n" + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    is_worse = outcomes[Change.WORSE.value] > 0 and not options.update
    return 1 if is_worse or outcomes["sections FAILED"] else 0


def compare(figures: Figures, baseline: Mapping[str, Value]) -> dict[str, Change]:
    """Tell what has become of each figure. One that only the baseline has counts as worse."""
    changes = {
        name: figure.change_from(baseline[name]) if name in baseline else Change.NEW for name, figure in figures.items()
    }
    return changes | {name: Change.WORSE for name in baseline if name not in figures}


def _parser(description: str | None) -> argparse.ArgumentParser:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="such as poses, campus or 'nclt/*'; default all")
    parser.add_argument("--data", type=absolute, help="a folder of real data; see docs/benchmarks.md")
    parser.add_argument("--list", action="store_true", help="name the sections, and run nothing")
    parser.add_argument("--all", action="store_true", help="also show the figures that have not moved")
    parser.add_argument("--baseline", type=absolute, default=BASELINE, help="default: benchmarks/baseline.json")
    parser.add_argument("--update", action="store_true", help="store the figures of this run in the baseline")
    parser.add_argument("--keep", type=absolute, metavar="FOLDER", help="keep each section's maps and reports here")
    parser.add_argument("--cache", type=absolute, default=default_cache(), metavar="FOLDER", help="for prepared bags")
    parser.add_argument("--quick", action="store_true", help="cut the drives short, and compare nothing")
    return parser


def _matches(name: str, pattern: str) -> bool:
    """Tell whether a glob pattern matches whole parts of a section's name, such as `nclt` in `poses/nclt/imu`."""
    return fnmatch.fnmatchcase(f"/{name}/", f"*/{pattern.strip('/')}/*")


def _run_section(name: str, section: Section, options: argparse.Namespace) -> list[str]:
    """Run one section and print its figures. Return an outcome for each figure, or one for the whole section."""
    began = _processor_seconds()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep / name if options.keep else Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            figures = section(Workspace(folder, options.data, options.cache, options.quick))
        except MissingDataError as missing:
            print(f"{name}: skipped, as the data folder has no {missing}", flush=True)
            return ["sections skipped"]
        except Exception:
            print(f"{name}: FAILED\n{traceback.format_exc()}", flush=True)
            return ["sections FAILED"]

    stored = {} if options.quick else _read(options.baseline).get(name, {})
    changes = compare(figures, stored)
    print(f"{name}: {len(figures)} figures in {_processor_seconds() - began:.0f} s of processor time")
    for label, change in changes.items():
        if options.all or change is not Change.SAME:
            now = _text(figures[label].value if label in figures else None)
            before = f"{_text(stored[label])} -> " if change not in (Change.SAME, Change.NEW) else ""
            print(f"  {change.value:<7}{label:<58}{before}{now}")
    print(end="", flush=True)
    if options.update:
        baseline = _read(options.baseline) | {name: {label: figure.value for label, figure in figures.items()}}
        text = json.dumps(dict(sorted(baseline.items())), indent=1, ensure_ascii=False)
        options.baseline.write_text(text + "\n", encoding="utf-8")
    return [change.value for change in changes.values()]


def _read(path: Path) -> Baseline:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def _text(value: Value) -> str:
    if value is None:
        return "not measured"
    return value if isinstance(value, str) else f"{value:g}"


def _processor_seconds() -> float:
    """Return the processor time of this process and of the commands that it has run."""
    return sum(os.times()[:4])
