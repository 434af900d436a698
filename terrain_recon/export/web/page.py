"""Puts the ground, the structure and the page's own code into one file."""

import html
import json
import re
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np
import pyproj
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.export.web.figures import site_figures
from terrain_recon.export.web.gathering import gather
from terrain_recon.export.web.ground import CHUNK, PageGround
from terrain_recon.export.web.layers import PageLayer, page_layers
from terrain_recon.export.web.own_layers import own_layers
from terrain_recon.export.web.packing import packed_columns
from terrain_recon.export.web.path import DrivenPath
from terrain_recon.export.web.structure import mesh_structure
from terrain_recon.export.web.textures import texture_page
from terrain_recon.export.web.verdict import client_verdict
from terrain_recon.files.writing import drafted
from terrain_recon.map.terrain_map import StoredMap

BUDGET = 20_000_000  # bytes
_TEXTURE_SHARE = 0.97  # of the room that is left for textures; the rest is for the mask of the textured ground
_SPARE = 2000  # bytes for the note on thinning
_ASSETS = resources.files(__package__) / "assets"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\S+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


class _Shares(NamedTuple):
    """How the budget and the time are divided."""

    ground: float  # of the room that the page's own code leaves, at most
    structure: float  # of the room that the ground then leaves
    reading_time: float  # the share of the time that has passed when the map has been read
    meshing_time: float  # and when the structure has been meshed


_PLAIN = _Shares(0.6, 1.0, 0.7, 1.0)
_TEXTURED = _Shares(0.3, 0.35, 0.4, 0.55)


def write_page(cutout: Cutout, vehicle: VehicleSettings, ground_only: bool, path: Path, progress: Progress) -> str:
    """Write the page, thinned to stay within BUDGET, and return the text for the user."""
    terrain = cutout.terrain
    has_photos = bool(len(terrain.album))
    shares = _TEXTURED if has_photos else _PLAIN
    gathered = gather(cutout, vehicle, ground_only, _between(progress, 0, shares.reading_time))
    west, south, east, north = cutout.bounds
    # The page's coordinates count from here, since WebGL works in 32 bits.
    origin = np.round([(west + east) / 2, (south + north) / 2, np.median(gathered.ground.values("height"))])
    driven = DrivenPath.of(cutout)
    site: dict[str, Any] = {
        "title": terrain.path.stem,
        "crs": terrain.crs,
        "origin": origin.tolist(),
        "drives": driven.described(origin),
        "figures": site_figures(terrain, gathered.coverage, driven),
        "quality": client_verdict(terrain, driven),
    }
    ground = gathered.ground
    room = shares.ground * (BUDGET - len(_page(site)))
    while True:
        layers = page_layers(ground, gathered.voxels, vehicle) + own_layers(terrain.graph, ground, vehicle)
        if len(_as_json(of_ground := _ground(terrain, ground, layers))) <= room:
            break
        ground = ground.halved()
    site |= of_ground
    room = shares.structure * (BUDGET - _SPARE - len(_page(site)))
    show = _between(progress, shares.reading_time, shares.meshing_time)
    structure = mesh_structure(gathered.voxels, layers, origin, int(room), show)
    thinned = [f"the ground is sampled every {site['spacing']:g} m"] if ground.stride > 1 else []
    if structure.is_thinned:
        thinned.append(f"the structure has {len(structure.mesh.faces):,} triangles")
    if len(structure.mesh.faces):
        site["structure"] = structure.described
    if has_photos:
        room = _TEXTURE_SHARE * (BUDGET - _SPARE - len(_page(site)))
        show = _between(progress, shares.meshing_time, 1)
        textures = texture_page(gathered.voxels.album, ground, structure.mesh, terrain.resolution, int(room), show)
        site["ground"] |= _textured_mask(ground)
        if textures.ground.parts:
            site["texturedGround"] = textures.ground.described(origin, {})
        if structure.mesh.parts:
            site["structure"] = structure.mesh.described(origin, structure.codes)
        if textures.is_thinned:
            thinned.append("the textures are coarser")
    detail = thinned[0] if ground.stride > 1 else "it shows less detail than the map holds"
    site["thinning"] = f"To keep this page small, {detail}." if thinned else ""
    with drafted(path) as draft:
        size = draft.write_bytes(_page(site))
    advice = f"\nThinned to stay within {BUDGET / 1e6:g} MB and a phone's memory: {' and '.join(thinned)}."
    advice += " `export --crop` keeps more detail of a part."
    return f"Wrote {path}: {size / 1e6:.1f} MB{advice if thinned else ''}"


def _between(progress: Progress, start: float, end: float) -> Progress:
    """Return a function that shows the progress of one step as a part of the whole."""
    return lambda done: progress(start + (end - start) * done)


def _ground(terrain: StoredMap, ground: PageGround, layers: list[PageLayer]) -> dict[str, Any]:
    """Return the part of the page's data that depends on how finely the ground is sampled."""
    spacing = round(terrain.resolution * ground.stride, 9)
    columns = {
        "known": ground.known().astype(np.uint8),
        "millimetres": np.rint(ground.values("height").astype(float) * 1000),
        "measured": (ground.values("measured") >= 0.5).astype(np.uint8),
        "hasPhoto": np.isfinite(ground.values("red")).astype(np.uint8),
    }
    for name in ("red", "green", "blue"):
        columns[name] = np.rint(np.nan_to_num(ground.values(name))).astype(np.uint8)
    columns |= {f"layer{number}": layer.ground for number, layer in enumerate(layers)}
    return {
        "spacing": spacing,
        "chunkSide": CHUNK,
        "chunks": list(ground.chunks),
        "degrees": _degrees(np.array(list(ground.chunks)) * CHUNK * spacing, CHUNK * spacing, terrain.crs),
        "ground": packed_columns(columns) | _textured_mask(ground),
        "layers": [layer.described() for layer in layers],
    }


def _textured_mask(ground: PageGround) -> dict[str, Any]:
    """Pack the column that marks the samples which a textured mesh replaces."""
    return packed_columns({"textured": ground.values("textured").astype(np.uint8)})


def _degrees(corners: NDArray[np.float64], side: float, crs: str | None) -> Any:
    """Return the longitude and latitude of each chunk's south-west, south-east and north-west corner, or None."""
    if not crs:
        return None
    points = corners[:, None] + np.array([(0, 0), (side, 0), (0, side)])
    degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(points[..., 0], points[..., 1])
    return np.stack(degrees, axis=-1).round(10).tolist() if np.isfinite(degrees).all() else None


def _page(site: dict[str, Any]) -> bytes:
    """Fill the HTML template with the style, the data and the script."""
    page = Template((_ASSETS / "page.html").read_text("utf-8")).substitute(
        title=html.escape(site["title"]),
        style=(_ASSETS / "page.css").read_text("utf-8"),
        data=_as_json(site),
        script=_bundled("main.js", set()),
    )
    return page.encode(errors="replace")


def _as_json(data: dict[str, Any]) -> str:
    """Return JSON in which no name can end the HTML element that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _bundled(name: str, included: set[str]) -> str:
    """Join a JavaScript module and those that it imports into one script, so their top-level names must all differ."""
    if name in included:
        return ""
    included.add(name)
    source = (_ASSETS / name).read_text("utf-8")
    imported = [_bundled(other, included) for other in _IMPORT.findall(source)]
    return "".join(imported) + _EXPORT.sub("", _IMPORT.sub("", source))
