"""Writes the ground and the structure as a point cloud, block by block."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.errors import InputError, TerrainError
from terrain_recon.export.datum import height_datum
from terrain_recon.export.ramps import intensity_ramp
from terrain_recon.export.rasters.cutout import Cells, Cutout, Progress
from terrain_recon.files.writing import drafted
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.map.region import read_channel, read_channel_points, read_region, read_structure
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.version import __version__

# These are the numbers of two LAS classes.
_UNCLASSIFIED = 1
_GROUND = 2
_FIELDS: list[Any] = [("xyz", "f8", 3), ("rgb", "u1", 3), ("has_color", "?"), ("intensity", "f4"), ("label", "u1")]
_BLOCK = 256  # cells
_LAS_STEP = 0.001  # m
_FLOAT32_REACH = 10_000.0  # m from the origin, within which it holds a millimetre
_PLAIN_GREY = 160

Points = NDArray[np.void]


def write_points(cutout: Cutout, fill: bool, ground_only: bool, path: Path, progress: Progress) -> str:
    """Write a point for each cell of the ground and each voxel of the structure. Return the text for the user."""
    counts = np.zeros(_GROUND + 1, int)

    def pieces() -> Iterator[Points]:
        for block in cutout.blocks(_BLOCK, progress):
            points = _read(cutout.terrain, block.cells, fill)
            if ground_only:
                points = points[points["label"] == _GROUND]
            if cutout.crop is not None:
                points = points[shapely.intersects_xy(cutout.crop, *points["xyz"].T[:2])]
            counts[:] += np.bincount(points["label"], minlength=len(counts))
            if len(points):
                points["xyz"][:, :2] = cutout.placed(points["xyz"][:, :2])
                yield points

    with drafted(path) as draft:
        write = _write_pcd if path.suffix.lower() == ".pcd" else _write_las
        write(draft, pieces(), cutout)
        if not counts.any():
            raise InputError("There is nothing measured to export there; choose another area.")
    return f"Wrote {path}: {counts.sum():,} points, {counts[_GROUND]:,} of them ground{cutout.crs_note}"


def _read(terrain: StoredMap, cells: Cells, fill: bool) -> Points:
    """Return the points of one block. Those that no camera saw are grey, by their intensity where they have one."""
    region = read_region(terrain.graph, *cells, fill, layer="ground")
    structure = read_structure(terrain.graph, *cells)
    at = np.nonzero(~np.isnan(region.height) if fill else region.measured)
    x, y = region.centers()
    channels = _channels_of(terrain)
    points = np.empty(len(at[0]) + len(structure.points), [*_FIELDS, ("layers", "f4", (len(channels),))])
    for index, channel in enumerate(channels):
        of_ground = read_channel(terrain.graph, channel, *cells, "ground")[at]
        points["layers"][:, index] = np.concatenate([of_ground, read_channel_points(terrain.graph, channel, *cells)])
    ground = np.column_stack([x[at[1]], y[at[0]], region.height[at]])
    points["xyz"] = np.concatenate([ground, structure.points + np.array([*structure.origin[:2], 0.0])]).round(3)
    points["rgb"] = np.concatenate([region.color[at], structure.colors])
    points["has_color"] = np.concatenate([region.has_color[at], structure.has_color])
    intensity = np.concatenate([region.intensity[at], structure.intensity])
    points["intensity"] = np.nan_to_num(intensity)
    points["label"] = np.repeat([_GROUND, _UNCLASSIFIED], [len(ground), len(structure.points)])
    unseen = ~points["has_color"]
    points["rgb"][unseen] = np.where(
        np.isnan(intensity[unseen, None]), _PLAIN_GREY, intensity_ramp().paint(intensity[unseen])
    )
    return points


def _channels_of(terrain: StoredMap) -> list[ExtraChannel]:
    """Return the channels of the user's layers, each of which becomes a field of the points."""
    return [channel for _, channel in sorted(terrain.graph.channels.items()) if channel.kind in ("value", "class")]


def _layer_fields(terrain: StoredMap, taken: Iterable[str]) -> list[str]:
    """Return the name of each layer's field. It ends in `_layer` if the format has a field of that name already."""
    lowered = {name.lower() for name in taken}
    return [f"{each.name}_layer" if each.name.lower() in lowered else each.name for each in _channels_of(terrain)]


def _write_las(path: Path, pieces: Iterable[Points], cutout: Cutout) -> None:
    """Write LAS 1.4, or LAZ where the suffix says so."""
    import laspy
    import lazrs
    import pyproj

    west, south, east, north = cutout.bounds
    header = laspy.LasHeader(version="1.4", point_format=7)
    layers = _layer_fields(cutout.terrain, header.point_format.dimension_names)
    if layers:
        header.add_extra_dims([laspy.ExtraBytesParams(name, "f4") for name in layers])
    step = 10.0**-cutout.reprojection.decimals if cutout.reprojection else _LAS_STEP
    header.scales = np.array([step, step, _LAS_STEP])
    header.offsets = np.round([*cutout.placed(np.array([[(west + east) / 2, (south + north) / 2]]))[0], 0])
    height_unit = 1.0  # m
    header.generating_software = f"terrain_recon {__version__}"
    header.global_encoding.wkt = True
    if cutout.crs:
        # The standard asks for the first version of WKT, which a few CRSs cannot be written in.
        crs = pyproj.CRS(cutout.crs)
        if crs.is_projected:  # Readers take heights to be in the unit of x and y, which may be feet.
            height_unit = crs.axis_info[0].unit_conversion_factor
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs.to_wkt("WKT1_GDAL") or crs.to_wkt()))
    header.vlrs.append(laspy.VLR("LASF_Spec", 3, "Heights", f"Heights are {height_datum(cutout.terrain)}.\0".encode()))
    try:
        with laspy.open(path, "w", header=header, laz_backend=laspy.LazBackend.Lazrs) as writer:
            for points in pieces:
                records = laspy.ScaleAwarePointRecord.zeros(len(points), header=header)
                records.x, records.y, records.z = (points["xyz"] / (1, 1, height_unit)).T
                records.red, records.green, records.blue = points["rgb"].T * np.uint16(257)
                records.intensity = np.rint(points["intensity"].clip(0, 1) * 65535)
                records.classification = points["label"]
                records.user_data = points["has_color"]
                records.return_number = np.ones(len(points), np.uint8)
                records.number_of_returns = np.ones(len(points), np.uint8)
                for name, values in zip(layers, points["layers"].T, strict=True):
                    records[name] = values
                writer.write_points(records)
    except lazrs.LazrsError as error:
        raise TerrainError(f"Cannot write {path.name} ({error}); check the free disk space.") from error


def _write_pcd(path: Path, pieces: Iterable[Points], cutout: Cutout) -> None:
    """Write binary PCD, with 64-bit coordinates where the map lies too far out for 32."""
    size = 4 if np.abs(cutout.bounds).max() < _FLOAT32_REACH and not cutout.reprojection else 8
    fields: list[Any] = [("xyz", f"<f{size}", 3), ("bgra", "u1", 4), ("intensity", "<f4"), ("label", "<u4")]
    layers = _layer_fields(cutout.terrain, ("x", "y", "z", "rgb", "intensity", "label"))
    fields.append(("layers", "<f4", (len(layers),)))
    more = len(layers)

    def header(count: int) -> bytes:
        """Return a header whose length does not depend on the count, since it is written again at the end."""
        padding = "  " * (20 - len(str(count)))
        return (
            f"# CRS: {cutout.crs or 'none'}. Heights are {height_datum(cutout.terrain)}.{padding}\n"
            f"VERSION 0.7\nFIELDS {' '.join(['x y z rgb intensity label', *layers])}\n"
            f"SIZE {size} {size} {size} 4 4 4{' 4' * more}\nTYPE F F F F F U{' F' * more}\n"
            f"COUNT 1 1 1 1 1 1{' 1' * more}\nWIDTH {count}\nHEIGHT 1\n"
            f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS {count}\nDATA binary\n"
        ).encode()

    count = 0
    with path.open("wb") as file:
        file.write(header(count))
        for points in pieces:
            records = np.zeros(len(points), fields)
            records["bgra"][:, :3] = points["rgb"][:, ::-1]
            for name in ("xyz", "intensity", "label", "layers"):
                records[name] = points[name]
            file.write(records.tobytes())
            count += len(points)
        file.seek(0)
        file.write(header(count))
