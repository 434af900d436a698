"""The photos of a map. Each is tied to a keyframe, so it follows loop closures and merges as the submaps do.

They are kept among the atlas's records, and so are saved, copied and rolled back with it. `photos/N` is the photo
numbered N, and `photo_pages/P` lists the cameras of up to 32 photos, so that a photo is read only when it is needed.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.rotations import matrix_of
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.blobs import Blobs
from terrain_recon.map.cells import Bounds
from terrain_recon.map.exposure import levelled, solve_offsets
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.map.photo import Photo, PhotoCamera, with_checksum, without_checksum

SPACING_M = 1.5  # A camera's next photo is stored once it has moved so far,
_SAME_WAY = math.cos(math.radians(20))  # or has turned by so much.
_SAME_PLACE_M = 1.0  # A photo replaces an older one that looks the same way from within this distance.
_MOST_LEVEL_TILT = 0.25  # A sine. Seen from above, a camera that tilts less than this has a field of view
_VIEW_MARGIN = 1.3  # that is at most so many times as wide as a level one's.
_PAGE_ROWS = 32
_PHOTO = "photos/"
_PAGE = "photo_pages/"
MOST_COMPARED = 3  # earlier photos with which the exposure of each is compared
_ROW = np.dtype(
    [
        ("number", "<u4"),
        ("keyframe", "<u4"),
        ("pose", "<f8", (3, 4)),  # local_from_camera
        ("pinhole", "<f4", 4),
        ("size", "<u4", 2),
        ("compared", "<u4", MOST_COMPARED),  # The numbers of those earlier photos, or 0 for none.
        ("brighter", "<f4", (MOST_COMPARED, 3)),  # This photo's `exposure_difference` from each.
    ]
)

Rows = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Album:
    """A map's photos at one moment, placed in the map frame. Any thread may read it.

    A photo is known by its number. Those of hidden keyframes are left out.
    """

    pages: tuple[Rows, ...] = ()
    corrections: tuple[Transform, ...] = ()
    hidden: frozenset[int] = frozenset()
    read: Callable[[int], Photo | None] = lambda number: None  # It gives None for a photo that is damaged or gone.

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def rows(self) -> Rows:
        """The photos' rows in order of their numbers, with map_from_camera as the pose."""
        rows = np.concatenate([np.zeros(0, _ROW), *self.pages])
        rows = rows[(rows["keyframe"] < len(self.corrections)) & ~np.isin(rows["keyframe"], list(self.hidden))]
        if len(rows):
            rotations = np.array([correction.rotation for correction in self.corrections])
            translations = np.array([correction.translation for correction in self.corrections])
            rows["pose"] = rotations[rows["keyframe"]] @ rows["pose"]
            rows["pose"][:, :, 3] += translations[rows["keyframe"]]
        return rows

    def levelled(self, kept: int) -> "Album":
        """Return an album that reads the same photos with their exposure levelled, and keeps the last few in memory."""

        def read(number: int) -> Photo | None:
            if (photo := self.read(number)) is None:
                return None
            offsets = self._exposure_offsets[np.searchsorted(self.rows["number"], number)]
            return dataclasses.replace(photo, pixels=levelled(photo.pixels, offsets))

        return dataclasses.replace(self, read=functools.lru_cache(kept)(read))

    @functools.cached_property
    def _exposure_offsets(self) -> NDArray[np.float64]:
        rows = self.rows
        later, slot = np.nonzero(np.isin(rows["compared"], rows["number"]))
        earlier = np.searchsorted(rows["number"], rows["compared"][later, slot])
        return solve_offsets(len(rows), np.column_stack([later, earlier]), rows["brighter"][later, slot])

    def camera(self, number: int) -> PhotoCamera:
        """Return the camera of a photo, with its pose in the map."""
        return _camera_of(self.rows[np.searchsorted(self.rows["number"], number)])

    def facing(self, bounds: Bounds, reach: float) -> list[int]:
        """Return the numbers of the photos that may show some of a rectangle from within `reach`, the nearest first."""
        west, south, east, north = bounds
        rows = self.rows
        eyes = rows["pose"][:, :2, 3]
        distances = np.linalg.norm(np.clip(eyes, (west, south), (east, north)) - eyes, axis=1)
        near = np.flatnonzero(distances < reach)
        corners = np.array([(x, y) for x in (west, east) for y in (south, north)])
        near = near[_may_show(rows[near], corners)]
        return list(map(int, rows["number"][near[np.argsort(distances[near], kind="stable")]]))


def _may_show(rows: Rows, corners: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark all photos but those of level cameras that have an upright prism wholly behind them or to one side."""
    right, _, ahead, eyes = np.moveaxis(rows["pose"], 2, 0)
    fx, _, cx, _ = rows["pinhole"].T
    half_widths = _VIEW_MARGIN * np.maximum(cx, rows["size"][:, 0] - cx) / fx
    offsets = corners - eyes[:, None, :2]
    limits = half_widths[:, None] * np.einsum("ncd,nd->nc", offsets, ahead[:, :2]) + 1.0
    aside = np.einsum("ncd,nd->nc", offsets, right[:, :2])
    is_tilted = np.maximum(np.abs(right[:, 2]), np.abs(ahead[:, 2])) > _MOST_LEVEL_TILT
    return is_tilted | ((aside < limits).any(axis=1) & (-aside < limits).any(axis=1) & (limits > 0).any(axis=1))


class PhotoStore:
    """Adds, replaces and removes the photos of an atlas. The thread that changes the atlas uses it."""

    def __init__(self, records: Blobs, keyframes: Keyframes) -> None:
        self.damaged: set[str] = set()  # the names of the records that could not be decoded
        self._records = records
        self._keyframes = keyframes
        self._loaded: dict[int, Rows] | None = None
        self._album: Album | None = None

    def __len__(self) -> int:
        return sum(map(len, self._pages.values()))

    @property
    def unsaved(self) -> int:
        """The number of photos that wait in memory for the next save."""
        return sum(name.startswith(_PHOTO) for name in list(self._records.unsaved))

    def album(self) -> Album:
        """Return the photos as they are now. It is the same object for as long as nothing has changed."""
        keyframes = self._keyframes
        album = self._album
        if album is None or album.corrections is not keyframes.corrections or album.hidden is not keyframes.hidden:
            album = Album(tuple(self._pages.values()), keyframes.corrections, keyframes.hidden, self._read)
            self._album = album
        return album

    def reload(self) -> None:
        """Forget the list of photos, because the records have been loaded or rolled back."""
        self._loaded = None
        self._album = None

    def is_due(self, local_from_camera: Transform) -> bool:
        """Return whether a view from this pose differs enough from all the latest photos to be stored."""
        return not _look_alike(self._nearby_rows()["pose"], matrix_of(local_from_camera), SPACING_M).any()

    def latest(self) -> Iterator[tuple[int, PhotoCamera]]:
        """Yield the photos of the last two keyframes, newest first, each as its number and its camera's local pose."""
        return ((int(row["number"]), _camera_of(row)) for row in self._nearby_rows()[::-1])

    def thumbnail(self, number: int) -> NDArray[np.uint8] | None:
        """Return a small copy of a photo's picture, or None if it is damaged."""
        return Photo.decode_thumbnail(self._records.get(record_of(number), b""))

    def add(self, camera: PhotoCamera, photo: Photo, brighter_than: Mapping[int, NDArray[np.float64]]) -> None:
        """Store a photo whose camera is in the local frame, tied to the newest keyframe.

        `brighter_than` has its `exposure_difference` from up to MOST_COMPARED earlier photos, by their numbers.
        """
        keyframe = len(self._keyframes) - 1
        row = np.array([(0, keyframe, matrix_of(camera.pose), camera.pinhole, camera.size, 0, 0)], _ROW)
        for slot, (number, difference) in enumerate(brighter_than.items()):
            row["compared"][0, slot] = number
            row["brighter"][0, slot] = difference
        self._append(row, photo.encode())

    def replace(self, number: int, photo: Photo) -> None:
        """Give a stored photo other contents."""
        self._records[record_of(number)] = photo.encode()
        self._album = None

    def adopt(self, other: "PhotoStore", keyframes: Mapping[int, int]) -> Iterator[None]:
        """Copy those photos of another atlas whose keyframes have a number here, and yield after each."""
        new_numbers: dict[int, int] = {}
        for rows in other._pages.values():
            for index in np.flatnonzero(np.isin(rows["keyframe"], list(keyframes))):
                row = rows[index : index + 1].copy()
                number = int(row["number"][0])
                if data := other._records.get(record_of(number)):
                    row["compared"] = [new_numbers.get(earlier, 0) for earlier in row["compared"][0].tolist()]
                    row["keyframe"] = keyframes[int(row["keyframe"][0])]
                    new_numbers[number] = self._append(row, data, may_replace=False)
                    yield

    @property
    def _pages(self) -> dict[int, Rows]:
        """The rows of each page, in order. They are read from the file at their first use."""
        if self._loaded is None:
            self._loaded = {}
            for page in sorted(int(name.removeprefix(_PAGE)) for name in self._records if _is_page(name)):
                if body := without_checksum(self._records.get(f"{_PAGE}{page}", b"")):
                    self._loaded[page] = np.frombuffer(body, _ROW)
                else:
                    self.damaged.add(f"{_PAGE}{page}")
        return self._loaded

    def _latest_rows(self) -> Rows:
        """Return the rows of the last two pages."""
        last = next(reversed(self._pages), 0)
        return np.concatenate([self._pages.get(page, np.zeros(0, _ROW)) for page in (last - 1, last)])

    def _nearby_rows(self) -> Rows:
        """Return those of the latest rows that belong to the last two keyframes."""
        rows = self._latest_rows()
        return rows[rows["keyframe"] + 2 >= len(self._keyframes)]

    def _read(self, number: int) -> Photo | None:
        name = record_of(number)
        photo = Photo.decode(self._records.get(name, b""))
        if photo is None and name in self._records:
            self.damaged.add(name)
        return photo

    def _append(self, row: Rows, data: bytes, may_replace: bool = True) -> int:
        """Store a photo's row and bytes under the next number, and return that."""
        number = int(self._latest_rows()["number"].max(initial=0)) + 1
        row["number"] = number
        page = number // _PAGE_ROWS
        self._records[record_of(number)] = data
        self._set_page(page, np.concatenate([self._pages.get(page, np.zeros(0, _ROW)), row]))
        if may_replace and number % _PAGE_ROWS == 0:
            self._remove(self._superseded())
        return number

    def _superseded(self) -> set[int]:
        """Return the photos that one of the latest repeats, so that revisits do not grow the file.

        Each photo is compared twice, the second time after loop closures have had time to put it in its place.
        """
        rows = self.album().rows
        poses = rows["pose"]
        recent = np.arange(max(len(rows) - 2 * _PAGE_ROWS, 0), len(rows))
        eyes = poses[:, :, 3]
        low = eyes[recent].min(axis=0, initial=np.inf) - _SAME_PLACE_M
        high = eyes[recent].max(axis=0, initial=-np.inf) + _SAME_PLACE_M
        near = np.flatnonzero(((eyes > low) & (eyes < high)).all(axis=1))
        numbers: set[int] = set()
        for index in recent:
            older = near[near < index]
            numbers.update(rows["number"][older[_look_alike(poses[older], poses[index], _SAME_PLACE_M)]].tolist())
        return numbers

    def _remove(self, numbers: set[int]) -> None:
        for number in sorted(numbers):
            self._records.put(record_of(number), None)
        for page in sorted({number // _PAGE_ROWS for number in numbers}):
            rows = self._pages[page]
            self._set_page(page, rows[~np.isin(rows["number"], list(numbers))])

    def _set_page(self, page: int, rows: Rows) -> None:
        if len(rows):
            self._pages[page] = rows
        else:
            del self._pages[page]
        self._records.put(f"{_PAGE}{page}", with_checksum(rows.tobytes()) if len(rows) else None)
        self._album = None


def record_of(number: int) -> str:
    """Return the name of the record that holds a photo."""
    return f"{_PHOTO}{number}"


def photo_records(names: Iterable[str]) -> list[str]:
    """Return those of some records' names that belong to photos."""
    return [name for name in names if name.startswith((_PHOTO, _PAGE))]


def _is_page(name: str) -> bool:
    return name.startswith(_PAGE) and name.removeprefix(_PAGE).isdecimal()


def _look_alike(poses: NDArray[np.float64], pose: NDArray[np.float64], distance: float) -> NDArray[np.bool_]:
    """Mark the cameras that are within `distance` of one camera and look the same way. Poses are 3x4 matrices."""
    is_near = np.linalg.norm(poses[:, :, 3] - pose[:, 3], axis=1) < distance
    return is_near & (poses[:, :, 2] @ pose[:, 2] > _SAME_WAY)


def _camera_of(row: Any) -> PhotoCamera:
    pose = Transform(row["pose"][:, :3].copy(), row["pose"][:, 3].copy())
    return PhotoCamera(pose, tuple(row["pinhole"].tolist()), tuple(row["size"].tolist()))
