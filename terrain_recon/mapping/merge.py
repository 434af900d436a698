"""Combines stored maps into one, in bounded memory."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.backend.map_alignment import MapAligner, Projection, same_coordinates
from terrain_recon.backend.pose_check import UNVERIFIED_PLACEMENT
from terrain_recon.config.layers import LayerSettings, layer_named, with_layer
from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import vehicle_values, with_stored_vehicle
from terrain_recon.config.vehicle import StoredZones, VehicleSettings
from terrain_recon.driving.collision import Zone
from terrain_recon.driving.keep_out import as_texts, from_texts, zones_to_store
from terrain_recon.errors import InputError, MapError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending, MapFile
from terrain_recon.map.saver import Saver
from terrain_recon.map.sighting import UNORDERED_DRIVES, has_unordered_drives
from terrain_recon.map.terrain_map import StoredMap, open_map
from terrain_recon.mapping.verdict import with_unverified_placement, worst_verdict
from terrain_recon.version import __version__

_SAVE_PERIOD = 5.0  # s between the saves that keep memory bounded
_MOST_STRETCH = 0.01  # of a length, from one projection to the other; the next UTM zone stays within this


class DriveStart(NamedTuple):
    """Where a map's drive began, in the first map, as its user says."""

    x: float
    y: float
    yaw: float  # rad


def merge_maps(
    paths: Sequence[Path],
    output: Path,
    warn: Callable[[str], None],
    progress: Callable[[float], None] = lambda fraction: None,
    overwrite: bool = False,
    starts: Mapping[Path, DriveStart] | None = None,
) -> dict[str, Any]:
    """Merge the maps into the frame of the first. Raises MapError if no other can be placed.

    A map in `starts` is put there, whatever it contradicts.
    Returns the counts of tiles and loops, how each map was moved, why any was left out, and a warning for each
    whose place is `unverified`.
    """
    with MapLock(output) as lock:
        lock.check_replaceable(overwrite)
        return merge_into(lock, paths, warn, progress, starts=starts)


def merge_into(
    lock: MapLock,
    paths: Sequence[Path],
    warn: Callable[[str], None],
    progress: Callable[[float], None],
    *,
    settings: Settings | None = None,
    may_stand_alone: bool = False,
    keep_earlier: bool = False,
    starts: Mapping[Path, DriveStart] | None = None,
) -> dict[str, Any]:
    """Do as `merge_maps`, for a caller that holds the output's lock.

    `settings` holds the user's changes to the first map's vehicle. With `may_stand_alone`, it is no error that only
    the first map is placed. The map at the output is kept under another name if `keep_earlier`, and also if it is
    one of the maps and could not be taken in whole.
    """
    own = {str(path) for path in paths if lock.path.exists() and path.exists() and path.samefile(lock.path)}
    with lock.replacing(keep_earlier or bool(own)) as draft, contextlib.ExitStack() as stack:
        maps = [stack.enter_context(open_map(path)) for path in paths]
        result = _merge(maps, draft, settings or Settings(), warn, progress, may_stand_alone, starts or {})
        damage = {str(source.path): text for source in maps if (text := source.damage_warning())}
    for text in damage.values():
        warn(text)
    if own & {*damage, *result["left_out"]}:
        warn(f"The earlier {lock.path} is kept as {lock.kept}.")
    elif not keep_earlier:
        lock.delete_kept()
    return result


def _merge(
    sources: list[StoredMap],
    draft: Path,
    settings: Settings,
    warn: Callable[[str], None],
    progress: Callable[[float], None],
    may_stand_alone: bool,
    starts: Mapping[Path, DriveStart],
) -> dict[str, Any]:
    maps = [source for source in sources if _holds_terrain(source)]
    if not maps:
        raise MapError(f"{', '.join(str(source.path) for source in sources)}: there is no terrain to merge.")
    first = maps[0]
    for other in maps[1:]:
        _check_compatible(first, other)
    vehicle = with_stored_vehicle(settings, dataclasses.replace(first.vehicle, layers=_layers_of(maps))).vehicle
    meta = _describe(first, vehicle)
    atlas = Atlas(first.resolution, first.clearance)
    aligner = MapAligner(atlas)
    saver = Saver(atlas, MapFile(MapLock(draft)), lambda: meta, _SAVE_PERIOD)
    try:
        saver.start()
        first_keyframes: list[int] = []
        steps = _merging(maps, atlas, aligner, first_keyframes, starts)
        while True:
            with saver.mapping():
                if (fraction := next(steps, None)) is None:
                    break
            saver.check()
            progress(fraction)
        moves = {}
        left_out = {}
        unverified = {}
        sightings = []
        zones = _zones_of(first, vehicle)
        for source, part, keyframe in zip(maps, aligner.sources, first_keyframes, strict=True):
            if not aligner.is_placed(part):
                left_out[str(source.path)] = _why_left_out(part.is_in_map_frame, first)
                continue
            moves[str(source.path)] = aligner.move_of(part)
            if part.is_unverified:
                unverified[str(source.path)] = f"{UNVERIFIED_PLACEMENT}; then place it with `merge --place`."
            sightings += [each._replace(clock=keyframe + each.clock) for each in source.reader.sightings.values()]
            if source is not first:
                shares_frame = part.is_in_map_frame and source.path not in starts
                zones = _with_zones_of(source, zones, vehicle if shares_frame else None, atlas, keyframe)
                _warn_of_another_vehicle(source, first, vehicle, warn)
        if left_out and len(left_out) == len(maps) - 1 and not may_stand_alone:
            raise MapError(" ".join(f"{path} cannot be placed: {why}" for path, why in left_out.items()))
        if has_unordered_drives(sightings):
            warn(UNORDERED_DRIVES)
        meta["keep_out"] = zones.to_json()
        meta["report"] = worst_verdict([each.reader.meta.get("report") for each in maps if str(each.path) in moves])
        if unverified:
            meta["report"] = with_unverified_placement(meta["report"])
        saver.write()
    finally:
        saver.close(Ending.FINISHED)
    unreadable = {str(source.path): "it holds no terrain that can be read." for source in sources if source not in maps}
    return {
        "tiles": len(atlas.graph),
        "loops": len(aligner.pose_graph.loop_closures),
        "largest_correction_m": round(aligner.pose_graph.largest_move, 3),
        "moves": moves,
        "left_out": left_out | unreadable,
        "unverified": unverified,
    }


def _holds_terrain(source: StoredMap) -> bool:
    return bool(len(source.graph)) and any(source.atlas.submap(number) is not None for number in source.atlas.rows)


def _layers_of(maps: Sequence[StoredMap]) -> tuple[LayerSettings, ...]:
    """Return the user's layers of all the maps, each with its settings in the first map that has it."""
    layers: tuple[LayerSettings, ...] = ()
    for source in maps:
        for layer in source.vehicle.layers:
            first = layer_named(layers, layer.name) or layer
            if first.kind != layer.kind:
                kinds = f"a {layer.kind} in {source.path}, but a {first.kind} in another map"
                raise MapError(f"The layer {layer.name} holds {kinds}; build one of them with another name for it.")
            layers = with_layer(layers, first)
    return layers


def _describe(first: StoredMap, vehicle: VehicleSettings) -> dict[str, Any]:
    """Return the merged map's description, which is the first map's with this vehicle."""
    meta = {key: first.reader.meta.get(key) for key in ("resolution", "frame_id", "crs", "ellipsoidal")}
    of_vehicle = vehicle_values(Settings(vehicle=vehicle).flat())
    meta |= {"settings": first.settings | of_vehicle, "software": __version__}
    if navigation := first.reader.state().get("navigation"):  # It holds the map's origin, which --resume needs.
        meta["state"] = {"navigation": navigation}
    return meta


def _warn_of_another_vehicle(
    source: StoredMap, first: StoredMap, vehicle: VehicleSettings, warn: Callable[[str], None]
) -> None:
    merged = {name: getattr(vehicle, name) for name in ("keep_out", "stored_zones", "layers")}
    if dataclasses.replace(source.vehicle, **merged) != vehicle:
        warn(f"{source.path} was built for another vehicle than {first.path}, whose vehicle the merged map has.")


def _zones_of(source: StoredMap, vehicle: VehicleSettings) -> StoredZones:
    try:
        return zones_to_store(vehicle, source.crs)
    except InputError as error:
        raise MapError(f"The keep-out zones of {source.path} would be lost. {error}") from error


def _with_zones_of(
    source: StoredMap, zones: StoredZones, vehicle: VehicleSettings | None, merged: Atlas, first_keyframe: int
) -> StoredZones:
    """Add a placed map's zones. `vehicle` is the merged map's if the two share a frame, and so may share a file."""
    theirs = _zones_of(source, source.vehicle)
    shares_file = vehicle is not None and vehicle.keep_out == source.vehicle.keep_out
    found = from_texts(theirs.merged if shares_file else (*(theirs.of_file or ()), *theirs.merged))
    moved = as_texts(_moved_with_map(zone, source.atlas, merged, first_keyframe) for zone in found)
    return dataclasses.replace(zones, merged=tuple(dict.fromkeys((*zones.merged, *moved))))


def _moved_with_map(zone: Zone, source: Atlas, merged: Atlas, first_keyframe: int) -> Zone:
    """Move a zone as the merge has moved the submap nearest to it."""
    side = TILE_SIZE * source.resolution
    rows = [row for row in source.rows.values() if row.keyframe not in source.keyframes.hidden]
    centres = [
        source.keyframes.corrections[row.keyframe].apply(
            [(row.key[0] + 0.5) * side, (row.key[1] + 0.5) * side, row.altitude]
        )
        for row in rows
    ]
    nearest = int(shapely.distance(zone.shape, shapely.points(centres)).argmin())
    keyframe = rows[nearest].keyframe
    motion = merged.keyframes.corrections[first_keyframe + keyframe] @ source.keyframes.corrections[keyframe].inverse()

    def move(points: NDArray[np.float64]) -> NDArray[np.float64]:
        return motion.apply(np.insert(points, 2, centres[nearest][2], axis=1))[:, :2]

    return Zone(zone.name, shapely.transform(zone.shape, move))


def refusal_to_merge(first: Path, other: Path) -> str | None:
    """Return why `merge_maps` would refuse these two maps, or None if it would not."""
    with open_map(first) as ours, open_map(other) as theirs:
        try:
            _check_compatible(ours, theirs)
        except MapError as error:
            return str(error)
    return None


def _merging(
    maps: list[StoredMap],
    atlas: Atlas,
    aligner: MapAligner,
    first_keyframes: list[int],
    starts: Mapping[Path, DriveStart],
) -> Iterator[float]:
    """Copy the maps in and line them up, step by step. Yield the share that is done, of which copying is half.

    The number that each map's first keyframe gets is appended to `first_keyframes`.
    """
    first = maps[0]
    for number, source in enumerate(maps):
        source.atlas.drop_spoilt_records()
        keyframe = len(atlas.keyframes)
        first_keyframes.append(keyframe)
        for done, _ in enumerate(atlas.adopt(source.atlas, source.reader)):
            yield (number + done / (len(source.atlas) + len(source.atlas.photos))) / len(maps) / 2
        projection = _projection(source, first) if source.crs and first.crs else None
        if source.path in starts:
            projection = _motion_to(starts[source.path], source).apply
        same_frame = (source.crs, source.frame_id) == (first.crs, first.frame_id)
        for _ in aligner.add(source.atlas, keyframe, same_frame or projection is not None, projection):
            yield (number + 1) / len(maps) / 2
    places = sum(len(part.clouds) for part in aligner.sources[1:])
    for done, _ in enumerate(aligner.align()):
        yield 0.5 + min(done / max(places, 1), 1) / 2


def _why_left_out(same_frame: bool, first: StoredMap) -> str:
    cause = f"where its poses put it, it contradicts {first.path}" if same_frame else f"its frame is not {first.path}'s"
    return (
        f"{cause}, and no place in it was recognised. Maps must share some 20 m of ground with features, "
        "or both be georeferenced. To place it by hand, say where its drive began: --place FILE=X,Y,DEGREES."
    )


def _motion_to(start: DriveStart, source: StoredMap) -> Transform:
    """Return the level motion that takes a map's first pose to `start`. Its altitude is matched later."""
    trajectory = source.trajectory()
    first_pose = (
        Transform.from_quaternion(trajectory[0, 1:4], trajectory[0, 4:]) if len(trajectory) else Transform.identity()
    )
    x, y, _ = first_pose.translation
    return (
        Transform.from_euler((start.x, start.y, 0), yaw=start.yaw)
        @ Transform.from_euler((x, y, 0), yaw=first_pose.yaw).inverse()
    )


def _projection(source: StoredMap, first: StoredMap) -> Projection:
    if source.crs == first.crs:
        return same_coordinates
    import pyproj

    transformer = pyproj.Transformer.from_crs(source.crs, first.crs, always_xy=True)
    return lambda points: np.column_stack([*transformer.transform(points[:, 0], points[:, 1]), points[:, 2]])


def _check_compatible(first: StoredMap, other: StoredMap) -> None:
    both = f"{first.path} and {other.path}"
    if first.resolution != other.resolution:
        sizes = f"{first.resolution:g} m and {other.resolution:g} m"
        raise MapError(f"{both} differ in resolution ({sizes}); build them with the same one.")
    if first.crs and other.crs and len(other.graph):
        west, south, _, _ = other.bounds
        start, end = _projection(other, first)(np.array([[west, south, 0], [west + 1, south, 0]]))
        if not (np.isfinite(start).all() and abs(np.linalg.norm(end - start) - 1) < _MOST_STRETCH):
            raise MapError(f"{both} lie too far apart for one grid ({first.crs} and {other.crs}); keep them separate.")
