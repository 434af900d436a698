"""Renders a map as a still or a fly-through, with no display or GPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.film import STILL_SUFFIXES, RenderOptions
from terrain_recon.driving.routes import Route
from terrain_recon.errors import InputError, MapError
from terrain_recon.export.meshes.models import Prop
from terrain_recon.export.meshes.scene import Surface, homogeneous_matrix
from terrain_recon.files.writing import drafted
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.compressed_tiles import for_rereading
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.render.camera import overview
from terrain_recon.render.flight import Chase, Flight, drive_route, waypoint_route
from terrain_recon.render.movie import check_gif_size, write_frames
from terrain_recon.render.obstacles import heights_around, is_obstructed
from terrain_recon.render.parts import scenery_parts
from terrain_recon.render.raster import Batch
from terrain_recon.render.scenery import Scenery, scenery_within, shown_of
from terrain_recon.render.stage import Surroundings, paint

_ORBIT_SECONDS = 8.0
_OUTLINE_POINTS = 20_000
_LARGEST_LIKELY_MODEL = 30.0  # m
_MOST_SAMPLES = {"still": 9_000_000, "movie": 1_000_000}  # a picture gets four samples a pixel within this


@dataclass(frozen=True)
class Staging:
    """Says what appears besides the terrain, and where the camera or the vehicle goes."""

    waypoints: Route | None = None  # With none, the recorded drive is followed.
    vehicle: Prop | None = None
    props: Sequence[Prop] = ()


def render_map(
    terrain: StoredMap,
    path: Path,
    options: RenderOptions,
    staging: Staging,
    *,
    warn: Callable[[str], None] = lambda _: None,
    progress: Callable[[float], None] = lambda _: None,
) -> str:
    """Write the file, in the format that its suffix names, and say what it shows."""
    terrain = for_rereading(terrain)
    is_still = path.suffix.lower() in STILL_SUFFIXES
    shows_all = is_still and options.at is None and staging.waypoints is None and staging.vehicle is None
    flight = None if shows_all else _plan_flight(terrain, staging, options, warn)
    natural = np.clip(flight.path.length / options.SPEED, *options.DURATIONS) if flight else _ORBIT_SECONDS
    duration = options.duration or float(natural)
    count = max(round(duration * options.fps), 2)
    if path.suffix.lower() == ".gif":
        check_gif_size(options.size, count, options.fps)
    shares = np.linspace(0, 1, count, endpoint=flight is not None).tolist()
    if is_still:
        shares = [options.at if options.at is not None else 0.5 if flight else 0.0]
    film = _Film(terrain, staging, flight, options, warn)
    finer = 2 if 4 * math.prod(options.size) <= _MOST_SAMPLES["still" if is_still else "movie"] else 1
    size = (options.size[0] * finer, options.size[1] * finer)

    def frames() -> Iterator[NDArray[np.uint8]]:
        for done, share in enumerate(shares, 1):
            picture = film.picture(share, share * duration, size, is_still)
            yield np.asarray(cv2.resize(picture, options.size, interpolation=cv2.INTER_AREA), np.uint8)
            progress(done / len(shares))

    with drafted(path) as draft:
        write_frames(draft, frames(), options.size, options.fps)
    if is_still:
        return f"Wrote {path}."
    motion = (
        f"along {flight.path.length:.0f} m at {flight.path.length / duration:.1f} m/s" if flight else "round the map"
    )
    return f"Wrote {path}: {count} frames, {duration:.1f} s {motion}."


def whole_map(terrain: StoredMap, options: RenderOptions, pixels: float = math.inf) -> Scenery:
    """Mesh all of a map, for a picture that is so many pixels long. Raises MapError if it has no ground to draw."""
    graph, album = shown_of(terrain, options)
    west, south, east, north = terrain.bounds
    pixel = max(east - west, north - south) / pixels
    scenery = scenery_within(graph, terrain.bounds, options.color, options.ground_only, album, pixel)
    if scenery is None:
        raise MapError(f"{terrain.path} holds too little connected ground to draw; build it with a coarser resolution.")
    return scenery


def _plan_flight(
    terrain: StoredMap, staging: Staging, options: RenderOptions, warn: Callable[[str], None]
) -> Flight | Chase | None:
    """Plan the paths of the camera and of any vehicle, or return None where there is no route to follow."""
    route = drive_route(terrain, warn) if staging.waypoints is None else waypoint_route(terrain, staging.waypoints)
    if staging.vehicle is not None:
        if route is None:
            raise InputError(f"{terrain.path} holds no drive for the vehicle to follow; give --waypoints.")
        return Chase(terrain, route, _size(staging.vehicle), options)
    has_heights = staging.waypoints is not None and staging.waypoints.heights is not None
    return Flight(terrain, route, 0.0 if has_heights else options.height, options) if route else None


def _size(model: Prop) -> float:
    """Return the longest side of a model's bounding box."""
    return float(np.ptp(model.triangles_at(0).reshape(-1, 3), axis=0).max())


class _Film:
    """Everything that is needed to draw any moment of a film."""

    def __init__(
        self,
        terrain: StoredMap,
        staging: Staging,
        flight: Flight | Chase | None,
        options: RenderOptions,
        warn: Callable[[str], None],
    ) -> None:
        self._terrain = terrain
        self._staging = staging
        self._flight = flight
        self._surroundings = Surroundings(terrain, options)
        self._stands = [self._stand(prop, warn) for prop in staging.props]
        if staging.vehicle:
            lowest = 0.0 if staging.vehicle.has_height else staging.vehicle.triangles_at(0)[..., 2].min()
            self._vehicle_stand = Transform.from_euler((0.0, 0.0, float(-lowest)))
        for model in filter(None, (staging.vehicle, *staging.props)):
            if _size(model) > _LARGEST_LIKELY_MODEL:
                warn(f"A model is {_size(model):.0f} m across; if its unit is the centimetre, add @scale=0.01.")
        if flight is None:
            scenery = whole_map(terrain, options, max(options.size))
            outline = np.concatenate([scenery.ground.vertices, scenery.structure_vertices])
            self._landscape = Batch.of(scenery_parts(scenery))
            self._outline = outline[:: len(outline) // _OUTLINE_POINTS + 1]

    def picture(self, share: float, seconds: float, size: tuple[int, int], is_still: bool) -> NDArray[np.uint8]:
        """Draw the view at a `share` of the way along the path, with the models as they are after `seconds`."""
        models = [_posed(prop, seconds, stand) for prop, stand in zip(self._staging.props, self._stands, strict=True)]
        if self._flight is None:
            return paint(overview(self._outline, size, share * math.tau), size, self._landscape, models)
        camera = self._flight.camera(share)
        pose = self._flight.vehicle(share)
        if self._staging.vehicle and pose:
            models.append(_posed(self._staging.vehicle, seconds, pose @ self._vehicle_stand))
        landscape = self._surroundings.seen_once_by(camera, size) if is_still else self._surroundings.seen_by(camera)
        return paint(camera, size, landscape, models)

    def _stand(self, prop: Prop, warn: Callable[[str], None]) -> Transform:
        """Return the transform that sets a prop on the ground, unless it has a height of its own."""
        if prop.has_height:
            return Transform.identity()
        corners = prop.triangles_at(0).reshape(-1, 3)
        x, y, _ = (corners.min(axis=0) + corners.max(axis=0)) / 2
        for reach in (0.3, 3.0):
            if len(heights := heights_around(self._terrain, x, y, reach)):
                *widths, height = np.ptp(corners, axis=0).tolist()
                if is_obstructed(self._terrain, (x, y, float(np.median(heights))), min(widths) / 2, height):
                    warn(f"The prop at ({x:.1f}, {y:.1f}) stands inside something; move it with @x=...,y=....")
                return Transform.from_euler((0, 0, np.median(heights) - corners[:, 2].min()))
        warn(f"No ground is known under the prop at ({x:.1f}, {y:.1f}); place it with @x=...,y=..., or give its z.")
        return Transform.identity()


def _posed(model: Prop, seconds: float, pose: Transform) -> list[Surface]:
    """Return a model's surfaces in the map frame, at a moment of its animation."""
    return [surface.transformed(homogeneous_matrix(pose)) for surface in model.surfaces_at(seconds)]
