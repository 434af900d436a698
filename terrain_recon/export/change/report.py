"""Compares two visits, and gives the result as figures, a raster and a picture."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from terrain_recon.config.exports import GEOTIFF_SUFFIXES, HEIGHT_LAYERS
from terrain_recon.errors import InputError
from terrain_recon.export.change.difference import Difference
from terrain_recon.export.ramps import change_ramp
from terrain_recon.export.rasters.cutout import Cells, Progress
from terrain_recon.export.rasters.geotiff import write_geotiff
from terrain_recon.export.rasters.layers import with_alpha
from terrain_recon.export.rasters.legend import Legend
from terrain_recon.export.rasters.picture import write_picture
from terrain_recon.files.outputs import check_output
from terrain_recon.map.compressed_tiles import for_rereading
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.mapping.verdict import verdict_of

_MOST_NOISE = 0.05  # m; more says that the visits do not lie on each other
_LEAST_REACH = 0.05  # m, of the picture's colours


def compare(
    before: StoredMap,
    after: StoredMap,
    crop: BaseGeometry | None,
    outputs: Sequence[Path],
    layer: str,
    aligned: bool,
    warn: Callable[[str], None],
    progress: Progress = lambda _: None,
) -> dict[str, Any]:
    """Write the change to each of `outputs`, and return the figures that `diff --json` prints."""
    if layer not in HEIGHT_LAYERS:
        raise InputError(f"Volumes need a layer of heights; choose one of {', '.join(HEIGHT_LAYERS)}.")
    for path in outputs:
        if path.suffix.lower() not in (*GEOTIFF_SUFFIXES, ".png"):
            raise InputError(f"The change is written as a raster (.tif) or a picture (.png), not as {path.name}.")
        check_output(path)
    difference = Difference(for_rereading(before), for_rereading(after), crop, layer, aligned)
    volumes = difference.volumes(progress)
    alignment = difference.alignment
    if not volumes.compared:
        raise InputError("The two maps share no ground within the polygon; choose another area.")
    warnings = [*difference.warnings, *_doubts_of_maps(before, after), *volumes.cut.doubts(), *volumes.fill.doubts()]
    if difference.noise > _MOST_NOISE:
        warnings.append(
            f"Even the ground that agrees best differs by {difference.noise:.2f} m, so the volumes are doubtful. "
            "Check that both visits start from one place, or have GNSS."
        )
    for text in warnings:
        warn(text)
    figures = {}
    for budget in (volumes.cut, volumes.fill):
        figures[f"{budget.name}_m3"] = budget.volume
        figures[f"{budget.name}_uncertainty_m3"] = budget.uncertainty
    figures |= {f"{name}_m2": getattr(volumes, name) for name in ("unseen", "compared", "changed")}
    figures["least_change_m"] = difference.least_change
    figures["horizontal_shift_m"] = alignment.horizontal if alignment else 0.0
    figures["vertical_shift_m"] = alignment.vertical if alignment else 0.0
    for path in outputs:
        if path.suffix.lower() == ".png":
            _write_picture(difference, figures, path, progress)
        else:
            write_geotiff(difference.cutout, "change", difference.values, path, progress)
    return {name: round(value, 3) for name, value in figures.items()} | {"warnings": warnings}


def describe(figures: dict[str, Any]) -> str:
    """Put the figures of a comparison into sentences for the user."""
    return (
        "Cut {cut_m3:,.2f} ± {cut_uncertainty_m3:,.2f} m³ and fill {fill_m3:,.2f} ± {fill_uncertainty_m3:,.2f} m³ "
        "(95% confidence), on {changed_m2:,.0f} of the {compared_m2:,.0f} m² that both visits saw.\n"
        "Not seen by one visit or the other: {unseen_m2:,.0f} m².\n"
        "Misalignment taken out: {horizontal_shift_m:.2f} m across and {vertical_shift_m:.2f} m in height. "
        "Changes under {least_change_m:.3f} m count as noise."
    ).format(**figures)


def _doubts_of_maps(*maps: StoredMap) -> list[str]:
    """Return a warning for each map that its own run judged to be poor."""
    poor = [each.path for each in maps if verdict_of(each.reader.meta.get("report"))["quality"]["verdict"] == "poor"]
    return [
        f"The quality of {path} is poor, so the volumes may be wrong; `terrain-recon info` says why." for path in poor
    ]


def _write_picture(difference: Difference, figures: dict[str, float], path: Path, progress: Progress) -> None:
    """Draw the change, with colours that span twice the mean depth of what changed."""
    depth = (figures["cut_m3"] + figures["fill_m3"]) / max(figures["changed_m2"], 1e-9)
    ramp = change_ramp(max(2 * depth, _LEAST_REACH))

    def read(cells: Cells) -> NDArray[np.uint8]:
        change = difference.counted(cells)
        return with_alpha(ramp.paint(change), ~np.isnan(change))

    note = (
        "Cut {cut_m3:,.2f} ± {cut_uncertainty_m3:,.2f} and fill {fill_m3:,.2f} ± {fill_uncertainty_m3:,.2f} cubic "
        "metres. Grey is unchanged; white was not seen twice."
    )
    legend = Legend(ramp, note.format(**figures), bool(difference.cutout.terrain.crs))
    write_picture(difference.cutout, read, legend, path, progress)
