"""All settings, as one frozen tree whose dotted keys are the ROS parameter names."""

import dataclasses
import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from terrain_recon.config.exports import LAYERS
from terrain_recon.config.layers import LayerSettings, layer_named, with_layer
from terrain_recon.config.mapping import (
    DepthSettings,
    FusionSettings,
    HeightMapSettings,
    LaserSettings,
    PhotoSettings,
    ScanSettings,
    StereoSettings,
    StoreSettings,
)
from terrain_recon.config.navigation import HeadingSettings, PoseSettings, PositionSettings
from terrain_recon.config.node import MeshSettings, NodeSettings
from terrain_recon.config.schema import SettingEntry, Spec, convert, entries, setting
from terrain_recon.config.topics import TopicSettings
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.errors import SettingsError

_LAYER_ENTRIES = {entry.key: entry for entry in entries(LayerSettings(""))}
_TAKEN_NAMES = (*LAYERS, "elevation", "camera", "change")  # The last three are the GridMap's, the mesh's and `diff`'s.


@dataclass(frozen=True)
class Settings:
    """Make one with `Settings().updated({"resolution": 0.2})`, which checks every value."""

    resolution: float = setting(0.1, "Cell size", "m", (0.005, 10))
    origin: str = setting(
        "source",
        "`source` keeps the frame of the poses. `first_pose` puts the first pose at the origin, facing +x",
        choices=("source", "first_pose"),
    )
    crs: str = setting("", "The CRS of poses that are already projected, such as `EPSG:32632`")
    mounts: dict[str, tuple[float, ...]] = setting(
        {},
        "A frame's pose on the vehicle, which overrides TF: x, y, z, roll, pitch, yaw",
        "m, rad",
        (-1000, 1000),
        lengths=(6,),
    )
    topics: TopicSettings = TopicSettings()
    pose: PoseSettings = PoseSettings()
    position: PositionSettings = PositionSettings()
    heading: HeadingSettings = HeadingSettings()
    height_map: HeightMapSettings = HeightMapSettings()
    laser: LaserSettings = LaserSettings()
    scans: ScanSettings = ScanSettings()
    depth: DepthSettings = DepthSettings()
    stereo: StereoSettings = StereoSettings()
    photos: PhotoSettings = PhotoSettings()
    fusion: FusionSettings = FusionSettings()
    vehicle: VehicleSettings = VehicleSettings()
    store: StoreSettings = StoreSettings()
    mesh: MeshSettings = MeshSettings()
    node: NodeSettings = NodeSettings()
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)  # the keys of `updated`

    @property
    def layers(self) -> tuple[LayerSettings, ...]:
        """The user's own layers, in order of their names."""
        return self.vehicle.layers

    @property
    def corrects_position(self) -> bool:
        """Whether the scans refine the poses in all six axes."""
        given = self.pose.trajectory or self.pose.fixed or not self.fusion.drift_correction
        return self.position.correction == "always" or (self.position.correction == "auto" and not given)

    @property
    def closes_loops(self) -> bool:
        return self.corrects_position and self.position.loops

    def updated(self, values: Mapping[str, Any]) -> "Settings":
        """Return a copy with the given dotted keys changed. Values may be text, as typed."""
        known = {entry.key: entry for entry in entries(self)}
        settings = self
        for key, value in values.items():
            table, _, name = key.partition(".")
            if table == "layers":
                settings = _replaced(settings, "vehicle.layers", _updated_layers(settings.layers, key, value))
            elif name and table in known and known[table].is_table:
                row = convert(key, get_args(known[table].type)[1], known[table].spec, value)
                settings = _replaced(settings, table, {**getattr(settings, table), name.lstrip("/"): row})
            elif key in known and not known[key].is_table:
                settings = _replaced(settings, key, convert(key, known[key].type, known[key].spec, value))
            else:
                names = [f"{k}.<frame>" if entry.is_table else k for k, entry in known.items()]
                raise SettingsError(f"There is no setting {key!r}; the nearest is {_nearest(key, names)!r}.")
        return dataclasses.replace(settings, given=self.given | set(values))

    def chosen(self) -> dict[str, Any]:
        """Return those of `flat`'s values that the user gave, even if they are the defaults."""
        values = self.flat()
        return without_defaults(values) | {key: value for key, value in values.items() if key in self.given}

    def flat(self) -> dict[str, Any]:
        """Return every value under its dotted key, in the form that `updated`, JSON and YAML take."""
        values: dict[str, Any] = {}
        for entry in entries(self):
            if entry.is_table:
                values |= {f"{entry.key}.{name}": list(row) for name, row in entry.value.items()}
            else:
                values[entry.key] = _plain_value(entry)
        for layer in self.layers:
            for entry in entries(layer, f"layers.{layer.name}."):
                values[entry.key] = _plain_value(entry)
        return values


def spec_of(key: str) -> Spec:
    """Return the declaration of one of the keys that `Settings.flat` gives."""
    if key.startswith("layers."):
        return _LAYER_ENTRIES[key.rpartition(".")[2]].spec
    return next(entry.spec for entry in entries(Settings()) if entry.key in (key, key.partition(".")[0]))


def without_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `Settings.flat`'s values that differ from the defaults."""
    defaults = Settings().flat()
    for key in values:
        if key.startswith("layers.") and (entry := _LAYER_ENTRIES.get(key.rpartition(".")[2])):
            defaults[key] = _plain_value(entry)
    return {key: value for key, value in values.items() if value != defaults.get(key)}


def _plain_value(entry: SettingEntry) -> Any:
    return list(entry.value) if isinstance(entry.value, tuple) else entry.value


def _updated_layers(layers: tuple[LayerSettings, ...], key: str, value: Any) -> tuple[LayerSettings, ...]:
    """Return the layers with a key of the form `layers.<name>.<setting>` changed. That may add a layer."""
    name, _, last = key.removeprefix("layers.").partition(".")
    if last not in _LAYER_ENTRIES:
        raise SettingsError(f"There is no setting {key!r}; layers.<name> takes {', '.join(_LAYER_ENTRIES)}.")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,23}", name):
        raise SettingsError(f"{name!r} cannot name a layer; use a letter, and up to 23 more letters, digits, _ or -.")
    others = [layer.name.lower() for layer in layers if layer.name != name]
    if name.lower() in (*_TAKEN_NAMES, *others):
        raise SettingsError(f"The name {name} is taken by another layer; choose one of your own for {key}.")
    entry = _LAYER_ENTRIES[last]
    layer = layer_named(layers, name) or LayerSettings(name)
    return with_layer(layers, _replaced(layer, last, convert(key, entry.type, entry.spec, value)))


def _replaced(group: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    return dataclasses.replace(group, **{name: _replaced(getattr(group, name), rest, value) if rest else value})


def _nearest(key: str, names: list[str]) -> str:
    """Return the name that is most like a misspelt key."""

    def likeness(name: str) -> float:
        whole, tail = (difflib.SequenceMatcher(None, key, part).ratio() for part in (name, name.rpartition(".")[2]))
        return max(whole, 0.95 * tail)

    return max(names, key=likeness)
