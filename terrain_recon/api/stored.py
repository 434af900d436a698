"""A stored map, with all that the commands do to one."""

import dataclasses
import numbers
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from terrain_recon.api.queries import Queries, as_shape, warn
from terrain_recon.config.exports import ExportOptions
from terrain_recon.config.film import MeshOptions
from terrain_recon.errors import InputError
from terrain_recon.files.arguments import as_path
from terrain_recon.map import terrain_map

if TYPE_CHECKING:
    from terrain_recon.driving.checking import Shape


class TerrainMap(Queries, terrain_map.StoredMap):
    """The public face of a stored map, which adds the queries, `export` and `diff`. Close it, or use `with`."""

    def export(self, path: str | os.PathLike[str], *, crop: "Shape | None" = None, **options: Any) -> str:
        """Do as `terrain-recon export`, whose flags are the options. Return what it would print."""
        from terrain_recon.export.formats import export_map

        vehicle = self._vehicle(options.pop("vehicle", None))
        album = None
        if photos := options.pop("photos", None):
            from terrain_recon.pipeline.photos import recorded_album

            album = self.album or recorded_album(self, as_path("photos", photos), warn)
        own = [field.name for field in dataclasses.fields(ExportOptions)]
        of_mesh = [field.name for field in dataclasses.fields(MeshOptions)]
        if unknown := sorted(options.keys() - {*own, *of_mesh}):
            known = ", ".join([*own, *of_mesh, "photos"])
            raise InputError(f"export has no option {unknown[0]}; it has {known}, crop and vehicle.")
        for name, value in options.items():
            if name not in ("layer", "engine", "crs") and not isinstance(value, numbers.Real | np.bool_ | None):
                raise InputError(f"export's option {name} takes a number or a truth value, not {value!r}.")
        chosen = ExportOptions(**{name: options.pop(name) for name in own if name in options})
        return export_map(
            self, as_path("path", path), chosen, MeshOptions(**options), vehicle, self._area(crop), album=album
        )

    def diff(
        self,
        after: "terrain_map.StoredMap | str | os.PathLike[str]",
        *,
        crop: "Shape | None" = None,
        output: str | os.PathLike[str] | None = None,
        layer: str = "ground",
        align: bool = True,
    ) -> dict[str, Any]:
        """Return what `diff --json` prints, with this map as the earlier visit."""
        from terrain_recon.export.change.report import compare

        if not isinstance(after, terrain_map.StoredMap):
            with open_map(after) as later:
                return self.diff(later, crop=crop, output=output, layer=layer, align=align)
        return compare(self, after, self._area(crop), [as_path("output", output)] if output else [], layer, align, warn)

    def __enter__(self) -> "TerrainMap":
        return self

    def _area(self, crop: "Shape | None") -> Any:
        from terrain_recon.driving.checking import as_area

        shape = as_shape("crop", crop)
        return None if shape is None else as_area(shape, self.crs)


def open_map(path: str | os.PathLike[str]) -> TerrainMap:
    """Open a `.terrain` file for reading. A mapper may still be writing it."""
    return TerrainMap(path)
