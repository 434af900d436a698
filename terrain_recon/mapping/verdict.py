"""Reads the verdict out of reports, so that the terminal, `info`, /diagnostics and the web page all give the same."""

from collections.abc import Mapping, Sequence
from typing import Any

from terrain_recon.odometry.quality import describe_quality, with_causes

_WORST_FIRST = ("poor", "fair", "unknown", "good")


def verdict_of(report: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the `quality`, `alignment_cm` and `causes` of a report. An older map may have stored no verdict."""
    report = report or {}
    quality = report.get("quality") or {"verdict": "unknown"}
    return with_causes({"quality": quality, "alignment_cm": report.get("alignment_cm")}, report.get("causes", []))


def worst_verdict(reports: Sequence[Mapping[str, Any] | None]) -> dict[str, Any]:
    """Return the verdict on a map that joins several runs: that of the worst, with the faults of all.

    Those are the causes, the troubled stretches and the largest errors. Of a stretch that two reports hold, as they do
    after a resume, the first is kept.
    """
    verdicts = [verdict_of(report) for report in reports]
    worst = min(verdicts, key=_rank)
    quality = dict(worst["quality"])
    qualities = [verdict["quality"] for verdict in verdicts]
    if errors := [each["error_m"] for each in qualities if "error_m" in each and "error_m" in quality]:
        quality["error_m"] = {name: max(error[name] for error in errors) for name in errors[0]}
    stretches: dict[tuple[str, float], Any] = {}
    for stretch in (stretch for each in qualities for stretch in each.get("stretches", [])):
        stretches.setdefault((stretch["trouble"], stretch["start"]), stretch)
    if stretches:
        quality["stretches"] = list(stretches.values())
    return with_causes(worst | {"quality": quality}, [cause for verdict in verdicts for cause in verdict["causes"]])


def with_earlier_runs(report: dict[str, Any], earlier: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the report of a resumed run with the faults of the runs before it, whose work is still in the map."""
    if verdict_of(earlier)["quality"]["verdict"] == "unknown":
        return report
    joined = worst_verdict([report, earlier])
    of_the_map = {key: value for key, value in joined["quality"].items() if key in ("verdict", "error_m", "stretches")}
    return report | {"causes": joined["causes"], "quality": report["quality"] | of_the_map}


def with_unverified_placement(report: dict[str, Any]) -> dict[str, Any]:
    """Return the report of a map in which a drive overlaps another by its poses alone. It is at best `fair`."""
    quality = report["quality"]
    return report | {"quality": quality | {"verdict": "fair"}} if quality["verdict"] == "good" else report


def describe_verdict(report: Mapping[str, Any] | None) -> str:
    """Return the verdict, the estimated error, the places of trouble and the causes, in a few lines."""
    verdict = verdict_of(report)
    is_measured = "moved_m" in verdict["quality"]
    lines = [describe_quality(verdict) if is_measured else f"Quality: {verdict['quality']['verdict']}."]
    if verdict["causes"]:
        lines.append(f"Causes: {', '.join(verdict['causes'])}.")
    return "\n".join(lines)


def _rank(verdict: Mapping[str, Any]) -> tuple[int, float]:
    """Sort the worst verdict first, and among equal ones that with the largest estimated error."""
    quality = verdict["quality"]
    return _WORST_FIRST.index(quality["verdict"]), -quality.get("error_m", {}).get("total", 0.0)
