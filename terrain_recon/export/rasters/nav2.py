"""Writes a map for Nav2's map_server, as a PGM image and the YAML file that describes it."""

import itertools
from pathlib import Path

import numpy as np
import yaml

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import zone_cells
from terrain_recon.driving.global_costmap import MOST_NAV2_SIDE
from terrain_recon.driving.keep_out import keep_out_zones
from terrain_recon.driving.traversability import read_layers
from terrain_recon.errors import InputError
from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.files.outputs import check_output
from terrain_recon.files.writing import drafted

MAX_CELLS = 400_000_000  # the format is dense, and Nav2 holds it in memory several times

_OCCUPIED = 0
_UNKNOWN = 205
_FREE = 254
_THRESHOLDS = {"occupied_thresh": 0.65, "free_thresh": 0.196}  # 205 reads as 0.19608, between the two
_BLOCKED_COST = 100
_UNKNOWN_COST = 255
_BLOCK = 256


def write_nav2_map(
    cutout: Cutout, vehicle: VehicleSettings, graded: bool, path: Path, progress: Progress
) -> list[Path]:
    """Write both files, either of which `path` may name, and return their paths.

    With `graded`, the pixels are costs, which Nav2's raw mode takes as they are.
    """
    cutout.check_size(MAX_CELLS)
    if max(cutout.columns, cutout.rows) > MOST_NAV2_SIDE:
        raise InputError(
            f"{cutout.columns} by {cutout.rows} cells are too many for Nav2, which takes {MOST_NAV2_SIDE:,} along a "
            "side; take a part with --crop, or drive on the map itself with navigation.launch.py."
        )
    image = path
    description = path.with_suffix(".yaml")
    if path.suffix.lower() != ".pgm":
        image = path.with_suffix(".pgm")
        description = path
    zones = keep_out_zones(vehicle, cutout.terrain.crs)
    occupied, unknown = (_BLOCKED_COST, _UNKNOWN_COST) if graded else (_OCCUPIED, _UNKNOWN)
    for file_path in (image, description):
        check_output(file_path)
    companion = description if path == image else image
    if companion.exists() and not _describes(description, image):
        raise InputError(f"Writing {path} would also replace {companion}; move that away, or choose another name.")
    in_rows = sorted(cutout.blocks(_BLOCK), key=lambda block: block.top)
    strips = itertools.groupby(in_rows, key=lambda block: block.top)
    next_top, blocks = next(strips)
    with drafted(image) as draft, draft.open("wb") as file:
        file.write(f"P5\n{cutout.columns} {cutout.rows}\n255\n".encode())
        for top in range(0, cutout.rows, _BLOCK):
            progress(top / cutout.rows)
            strip = np.full((min(_BLOCK, cutout.rows - top), cutout.columns), unknown, np.uint8)
            if top == next_top:
                for block in blocks:
                    layers = read_layers(cutout.terrain.graph, *block.cells, vehicle)
                    costs = layers.costs().astype(int)
                    values = costs if graded else np.where(costs == _BLOCKED_COST, _OCCUPIED, _FREE)
                    values[(costs < 0) | ~cutout.within(block.cells)] = unknown
                    values[zone_cells(layers.region, zones)] = occupied
                    strip[::-1, block.window[1]] = values
                next_top, blocks = next(strips, (-1, blocks))
            file.write(strip.data)
    west, south, _, _ = cutout.bounds
    fields: dict[str, object] = {
        "image": image.name,
        "mode": "raw" if graded else "trinary",
        "resolution": cutout.terrain.resolution,
    }
    fields |= {"origin": [west, south, 0.0], "negate": 0, **_THRESHOLDS}
    with drafted(description) as draft:
        draft.write_text(yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, allow_unicode=True), "utf-8")
    return [image, description]


def _describes(description: Path, image: Path) -> bool:
    """Whether the YAML file is a Nav2 map of this image, as an earlier export leaves it."""
    try:
        return bool(yaml.safe_load(description.read_bytes())["image"] == image.name)
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return False
