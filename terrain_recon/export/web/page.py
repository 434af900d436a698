"""Puts the ground, the structure and the page's own code into one file."""

import dataclasses
import html
import json
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pyproj

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.export.ramps import ColorRamp, driving_ramp, height_ramp
from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.export.web.figures import drives, quality, run_figures
from terrain_recon.export.web.gathering import gather
from terrain_recon.export.web.ground import CHUNK, PageGround
from terrain_recon.export.web.structure import pack_structure
from terrain_recon.files.writing import drafted

BUDGET = 20_000_000  # bytes
_GROUND_SHARE = 0.6  # of the budget, at most; the structure has the rest
_SPARE = 2000  # bytes for the names of the structure's columns, and the note on thinning
_READING_SHARE = 0.7  # of the time, about
_MOST_PATH_POINTS = 20_000
_SCRIPTS = ("site", "colors", "camera", "scene", "gestures", "measure", "results", "main")


def write_page(cutout: Cutout, vehicle: VehicleSettings, ground_only: bool, path: Path, progress: Progress) -> str:
    """Write the page, thinned to stay within BUDGET, and return the text for the user."""
    ground, voxels = gather(cutout, vehicle, ground_only, lambda done: progress(_READING_SHARE * done))
    west, south, east, north = cutout.bounds
    origin = np.round([(west + east) / 2, (south + north) / 2, np.median(ground.heights)])
    site = _site(cutout, ground, origin, vehicle)
    while (size := len(_page(site))) > _GROUND_SHARE * BUDGET:
        ground = ground.halved()
        site = _site(cutout, ground, origin, vehicle)
    room = BUDGET - size - _SPARE
    structure = pack_structure(voxels, origin, room, lambda done: progress(1 - (1 - _READING_SHARE) * (1 - done)))
    thinned = [f"the ground is sampled every {site['spacing']:g} m"] if ground.stride > 1 else []
    if structure:
        if structure.is_thinned:
            thinned.append(f"the structure has {structure.triangles:,} triangles")
        site["structure"] = structure.columns or None
    reason = f"Thinned to stay within {BUDGET / 1e6:g} MB and a phone's memory"
    site["thinning"] = f"{reason}: {' and '.join(thinned)}." if thinned else ""
    with drafted(path) as draft:
        size = draft.write_bytes(_page(site))
    advice = f"\n{site['thinning']} `export --crop` keeps more detail of a part." if thinned else ""
    return f"Wrote {path}: {size / 1e6:.1f} MB{advice}"


def _site(cutout: Cutout, ground: PageGround, origin: np.ndarray, vehicle: VehicleSettings) -> dict[str, Any]:
    """Return the page's data. Its coordinates count from `origin`, since WebGL works in 32 bits."""
    terrain = cutout.terrain
    spacing = round(terrain.resolution * ground.stride, 9)
    heights = ground.heights
    intensities = ground.intensities
    runs, length = drives(terrain, cutout.crop, _MOST_PATH_POINTS)
    ramps = {name: driving_ramp(name, vehicle) for name in ("slope", "traversability")}
    ramps["height"] = height_ramp(*np.percentile(heights, (1, 99)))
    if len(intensities):
        low, high = np.percentile(intensities, (1, 99))
        ramps["intensity"] = ColorRamp("Laser intensity", [low, max(high, low + 0.05)], [[45, 47, 52], [245, 245, 240]])
    return {
        "title": terrain.path.stem,
        "crs": terrain.crs,
        "origin": origin.tolist(),
        "spacing": spacing,
        "chunkSide": CHUNK,
        "chunks": list(ground.chunks),
        "degrees": _degrees(np.array(list(ground.chunks)) * CHUNK * spacing, CHUNK * spacing, terrain.crs),
        "ground": ground.columns(),
        "hasPhoto": ground.has_photo,
        "drives": [(run - origin).round(2).tolist() for run in runs],
        "ramps": {name: dataclasses.asdict(ramp) for name, ramp in ramps.items()},
        "figures": run_figures(terrain, len(heights) * spacing**2, length),
        "quality": quality(terrain),
    }


def _degrees(corners: np.ndarray, side: float, crs: str | None) -> Any:
    """Return the longitude and latitude of each chunk's south-west, south-east and north-west corner, or None."""
    if not crs:
        return None
    points = corners[:, None] + np.array([(0, 0), (side, 0), (0, side)])
    degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(points[..., 0], points[..., 1])
    return np.stack(degrees, axis=-1).round(10).tolist() if np.isfinite(degrees).all() else None


def _page(site: dict[str, Any]) -> bytes:
    """Fill the HTML template with the style, the data and the scripts."""
    assets = resources.files(__package__) / "assets"
    page = Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(site["title"]),
        style=(assets / "page.css").read_text("utf-8"),
        data=json.dumps(site, separators=(",", ":")).replace("<", "\\u003c"),  # so that no name can end its element
        script="\n".join((assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
    )
    return page.encode(errors="replace")
