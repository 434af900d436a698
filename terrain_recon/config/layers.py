"""Settings of the layers that users add to the map, such as the classes of a segmentation network."""

import re
from dataclasses import dataclass

from terrain_recon.config.schema import setting
from terrain_recon.errors import SettingsError

MAX_CLASS_ID = 2**16 - 1
MAX_LAYERS = 8
# These settings say only how a layer is read, so they may change after the map was built.
READING_KEYS = ("passable", "blocked", "names", "colors", "range")

Color = tuple[int, int, int]


@dataclass(frozen=True)
class LayerSettings:
    """One layer. Its settings have the keys `layers.<name>.field`, and so on."""

    name: str
    field: str = setting("", "The point cloud field that provides the layer's values")
    topic: str = setting("", "Or the topic that provides them: an image, or a single value measured at the vehicle")
    camera_info: str = setting("", "The image's CameraInfo topic. If empty, it is found by name or frame id")
    radius: float = setting(1.0, "The radius around its sensor to which a single value applies", "m", (0.05, 20))
    kind: str = setting("value", "A `value` is averaged; a `class` is the most likely id", choices=("value", "class"))
    passable: tuple[str, ...] = setting((), "Classes that the vehicle can drive through, by id or name")
    blocked: tuple[str, ...] = setting((), "Classes that block the vehicle even if they are flat, by id or name")
    names: tuple[str, ...] = setting((), "Names of classes, as in `[3=grass, 6=water]`")
    colors: tuple[str, ...] = setting((), "Colours of classes, as in `[3=#55aa33, water=navy]`")
    range: tuple[float, ...] = setting((), "The values at the two ends of the colour ramp", lengths=(0, 2))

    def class_names(self) -> dict[int, str]:
        """Return the name of each class that has one."""
        return {self._class_id("names", number, {}): name for number, name in self._pairs("names", "3=grass")}

    def class_colors(self) -> dict[int, Color]:
        """Return the colour of each class that was given one."""
        from PIL import ImageColor

        colors = {}
        for which, color in self._pairs("colors", "3=#55aa33"):
            try:
                red, green, blue, *_ = ImageColor.getrgb(color)
            except ValueError:
                cure = "write one as #55aa33, or by its name in CSS"
                raise SettingsError(f"layers.{self.name}.colors has {color!r}, which is no colour; {cure}.") from None
            colors[self._class_id("colors", which, self.class_names())] = (red, green, blue)
        return colors

    def passable_ids(self) -> tuple[int, ...]:
        return tuple(self._class_id("passable", which, self.class_names()) for which in self.passable)

    def blocked_ids(self) -> tuple[int, ...]:
        return tuple(self._class_id("blocked", which, self.class_names()) for which in self.blocked)

    def check(self) -> None:
        """Raise a SettingsError if the settings do not fit together. They are given one by one, so call this last."""
        prefix = f"layers.{self.name}"
        for key in ("passable", "blocked", "names", "colors"):
            if getattr(self, key) and self.kind != "class":
                raise SettingsError(f"{prefix}.{key} is for classes; set {prefix}.kind=class, or leave it out.")
        if self.range and not self.range[0] < self.range[1]:
            raise SettingsError(f"{prefix}.range must be a lower value and then a higher one.")
        if both := set(self.passable_ids()) & set(self.blocked_ids()):
            raise SettingsError(f"The class {min(both)} is in both {prefix}.passable and {prefix}.blocked; choose one.")
        self.class_names()
        self.class_colors()

    def _pairs(self, key: str, example: str) -> list[tuple[str, str]]:
        """Return the two sides of each item of a setting, such as `3=grass`."""
        pairs = []
        for item in getattr(self, key):
            left, _, right = item.partition("=")
            if not right.strip():
                cure = f"write each item as {example}, in quotes if it has a space"
                raise SettingsError(f"layers.{self.name}.{key} has {item!r}; {cure}.")
            pairs.append((left.strip(), right.strip()))
        return pairs

    def _class_id(self, key: str, which: str, names: dict[int, str]) -> int:
        """Return the id of a class that the setting `key` gives by its id, or by one of these names."""
        if re.fullmatch(r"[0-9]{1,5}(\.0*)?", which) and float(which) <= MAX_CLASS_ID:
            return int(float(which))
        found = [number for number, name in names.items() if name.lower() == which.lower()]
        if len(found) != 1:
            named = f", or the name of one class in layers.{self.name}.names" if key != "names" else ""
            raise SettingsError(f"layers.{self.name}.{key} has {which!r}; give an id from 0 to {MAX_CLASS_ID}{named}.")
        return found[0]


def layer_named(layers: tuple[LayerSettings, ...], name: str) -> LayerSettings | None:
    return next((layer for layer in layers if layer.name == name), None)


def with_layer(layers: tuple[LayerSettings, ...], layer: LayerSettings) -> tuple[LayerSettings, ...]:
    """Return the layers in order of their names, with this one added or put in place of its namesake."""
    others = [other for other in layers if other.name != layer.name]
    if len(others) >= MAX_LAYERS:
        raise SettingsError(f"The layer {layer.name} is one more than the limit of {MAX_LAYERS}; leave one out.")
    return tuple(sorted([*others, layer], key=lambda each: each.name))
