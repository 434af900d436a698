"""Gathers the figures of the page's panel, in words that a client understands.

They are read from the map as it now is, so that they hold after it has been merged, resumed, edited or cropped.
"""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

import cv2
import numpy as np
import pyproj
from numpy.typing import NDArray

from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.backend.solver import gnss_residuals
from terrain_recon.export.datum import height_datum, is_from_gnss
from terrain_recon.export.web.path import DrivenPath
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.mapping.verdict import verdict_of

_CALENDAR = (1e9, 4e9)  # s; other stamps count from a start-up, or are simulated

Row = tuple[str, str]  # a label and its text


@dataclass
class Coverage:
    """Counts the cells of ground that were measured and that were filled in, and finds how far they reach."""

    resolution: float
    measured: int = 0
    filled: int = 0
    drops: int = 0  # where the sensor should have seen ground and did not
    corners: list[NDArray[Any]] = field(default_factory=list)  # of the convex hull of each block, in cells

    def add(self, ix: int, iy: int, measured: NDArray[Any], drops: NDArray[Any]) -> None:
        """Add a block whose cells hold 1 where they were measured, 0 where they were filled in, and otherwise NaN."""
        self.measured += int(np.count_nonzero(measured == 1))
        self.filled += int(np.count_nonzero(measured == 0))
        self.drops += int(np.count_nonzero(drops == 1))
        if (known := cv2.findNonZero(np.isfinite(measured).astype(np.uint8))) is not None:
            self.corners.append(cv2.convexHull(known).reshape(-1, 2) + np.array([ix, iy]))

    def sides(self) -> list[float]:
        """Return the length and the width in metres of the smallest rectangle around the ground."""
        corners = np.concatenate(self.corners)
        sides = cv2.minAreaRect((corners - corners[0]).astype(np.float32))[1]
        return sorted(((side + 1) * self.resolution for side in sides), reverse=True)


def site_figures(terrain: StoredMap, coverage: Coverage, path: DrivenPath) -> list[dict[str, Any]]:
    """Return the sections of the panel, each with a heading, rows and a note."""
    return [_site(terrain, coverage, path), _accuracy(terrain), _coordinates(terrain)]


def length_text(metres: float) -> str:
    """Write a length with about as many digits as are worth reading."""
    if metres < 0.995:
        return f"{max(metres * 100, 1):.0f} cm"
    if metres < 9.95:
        return f"{metres:.1f} m"
    return f"{metres:,.0f} m" if metres < 1e4 else f"{metres / 1e3:,.1f} km"


def _site(terrain: StoredMap, coverage: Coverage, path: DrivenPath) -> dict[str, Any]:
    cell_area = terrain.resolution**2
    rows = [
        ("Size", " by ".join(map(length_text, coverage.sides()))),
        ("Ground measured", _area_text(coverage.measured * cell_area)),
        ("Ground filled in", _area_text(coverage.filled * cell_area)),
    ]
    if coverage.drops * cell_area >= 1:
        rows.append(("Possible ditch or water", _area_text(coverage.drops * cell_area)))
    if path.runs:
        rows.append(("Distance driven", length_text(path.length)))
    if len(dates := path.stamps[(path.stamps > _CALENDAR[0]) & (path.stamps < _CALENDAR[1])]):
        days = (f"{datetime.fromtimestamp(stamp, timezone.utc):%Y-%m-%d}" for stamp in (dates.min(), dates.max()))
        rows.append(("Recorded (UTC)", " to ".join(dict.fromkeys(days))))
    note = "Filled-in ground lies between scan lines or behind things. Its height is estimated from its surroundings."
    return {"heading": "Site", "rows": rows, "note": note}


def _accuracy(terrain: StoredMap) -> dict[str, Any]:
    report = terrain.reader.meta.get("report") or {}
    quality = verdict_of(report)["quality"]
    pose_graph = PoseGraph(terrain.atlas)
    offsets = _offsets_from_gnss(pose_graph)
    rows: list[Row] = [("Estimated error", "Not known")]
    note = ""
    if (error := quality.get("error_m")) and quality["verdict"] != "unknown":
        rows = [("Error over 10 m", f"about {length_text(error['over_10_m'])}")]
        rows.append(("Error end to end", f"about {length_text(error['total'])}"))
        note = "These errors are the mapper's own estimates (one standard deviation)."
        if len(offsets) or len(pose_graph.loop_closures):
            note += " The second is from before GNSS or revisited places corrected the track."
    if len(offsets):
        typical, most = np.percentile(offsets, (50, 95))
        rows.append(("Track from GNSS", f"typically {length_text(typical)}, and 95% within {length_text(most)}"))
    rows.append(("Smallest detail", length_text(terrain.resolution)))
    return {"heading": "Accuracy", "rows": rows, "note": note}


def _coordinates(terrain: StoredMap) -> dict[str, Any]:
    system = "Local, and not tied to the earth"
    if terrain.crs:
        crs = pyproj.CRS(terrain.crs)
        system = f"{crs.name} ({':'.join(code)})" if (code := crs.to_authority()) else crs.name
    datum = height_datum(terrain) if is_from_gnss(terrain) else "as the vehicle recorded them, not tied to sea level"
    return {
        "heading": "Coordinates",
        "rows": [("System", system), ("Heights", datum[0].upper() + datum[1:])],
        "note": "",
    }


def _offsets_from_gnss(pose_graph: PoseGraph) -> NDArray[np.float64]:
    """Return the horizontal distance in metres from the final track to each GNSS position that the map stores."""
    factors = pose_graph.gnss_factors.rows
    factors = factors[factors["aligned"] & pose_graph.are_shown(factors["keyframe"])]
    return np.linalg.norm(gnss_residuals(pose_graph.corrections, factors)[:, :2], axis=1)


def _area_text(square_metres: float) -> str:
    return f"{square_metres:,.0f} m²" if square_metres < 1e5 else f"{square_metres / 1e4:,.1f} ha"
