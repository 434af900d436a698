"""Gathers what the page says of the run that made the map."""

from datetime import datetime, timezone
from typing import Any

import numpy as np
import shapely

from terrain_recon.export.datum import height_datum
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.map.trajectory import steps_driven
from terrain_recon.mapping.verdict import describe_verdict, verdict_of

_CALENDAR = (1e9, 4e9)  # s; other stamps count from a start-up, or are simulated
_VERDICTS = {
    "good": "The sensors and the poses agreed, the estimated error is small, and no fault was found in the inputs.",
    "fair": "Some frames had trouble, or no scan could check the given poses there.",
    "poor": "The inputs had a fault, tracking began anew from a guess, or many frames had trouble. Measure with care.",
    "unknown": "Nothing is known of how well the scans fit the map.",
}
_GOOD_WITH_NO_ESTIMATE = "The scans agreed with the map. The release that made it did not estimate its error."
_SPACING = 0.5  # m between the points of the path


def run_figures(terrain: StoredMap, area: float, path_length: float) -> list[tuple[str, str]]:
    """Return the labels and texts of the page's table. `area` is in square metres and `path_length` in metres."""
    report = terrain.reader.meta.get("report") or {}
    stamps = terrain.trajectory()[:, 0]
    figures = [("Ground", f"{area:,.0f} m²" if area < 1e5 else f"{area / 1e4:,.1f} ha")]
    if len(stamps):
        figures.append(("Drive", f"{path_length:,.0f} m" if path_length < 1e4 else f"{path_length / 1e3:,.1f} km"))
        if _CALENDAR[0] < stamps[0] < _CALENDAR[1]:
            figures.append(("Recorded", f"{datetime.fromtimestamp(stamps[0], timezone.utc):%Y-%m-%d %H:%M} UTC"))
    if frames := report.get("frames"):
        figures.append(("Frames fused", f"{frames['fused']:,} of {frames['received']:,}"))
    if report.get("alignment_cm") is not None:
        figures.append(("Scan fit", f"{report['alignment_cm']:.1f} cm, median"))
    if report.get("loops"):
        figures.append(("Loops closed", f"{report['loops']:,}"))
    figures.append(("Cell size", f"{terrain.resolution:g} m"))
    figures.append(("Coordinates", terrain.crs or f"Local, in the frame {terrain.frame_id}"))
    datum = height_datum(terrain)
    return [*figures, ("Heights", datum[0].upper() + datum[1:])]


def quality(terrain: StoredMap) -> dict[str, Any]:
    """Return the verdict of the run that made the map, with a text that explains it."""
    found = verdict_of(terrain.reader.meta.get("report"))
    verdict = found["quality"]["verdict"]
    meaning = _VERDICTS.get(verdict, _VERDICTS["unknown"])
    if verdict == "good" and "error_m" not in found["quality"]:
        meaning = _GOOD_WITH_NO_ESTIMATE
    return {"verdict": verdict, "text": " ".join([*describe_verdict(found).splitlines(), meaning])}


def drives(terrain: StoredMap, crop: Any, most_points: int) -> tuple[list[np.ndarray], float]:
    """Return the driven path within `crop`, a shapely shape or None, as unbroken runs of points, and its length."""
    rows = terrain.trajectory()
    within = crop is None or shapely.intersects_xy(crop, rows[:, 1], rows[:, 2])
    numbers = np.flatnonzero(np.isfinite(rows).all(axis=1) & within)
    rows = rows[numbers]
    steps = steps_driven(rows)
    breaks = np.isnan(steps) | (np.diff(numbers) > 1)
    along = np.r_[0, np.cumsum(np.where(breaks, 0, steps))][: len(rows)]
    length = float(along.max(initial=0))
    marks = along // max(_SPACING, length / most_points)
    runs = np.split(np.arange(len(rows)), np.flatnonzero(breaks) + 1)
    kept = [run[np.unique(marks[run], return_index=True)[1]] for run in runs]
    return [rows[run, 1:4] for run in kept if len(run) > 1], length
