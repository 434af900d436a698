"""The settings of users' own layers."""

import pytest

from terrain_recon.config.parameter_file import load_settings
from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import with_stored_vehicle
from terrain_recon.errors import SettingsError

FILE = """
/**:
  ros__parameters:
    layers:
      cover:
        topic: /labels
        kind: class
        names: [3=tall grass, 6=Gewässer]
        colors: [3=#55aa33, Gewässer=navy]
        passable: [tall grass, 04]
        blocked: [6]
"""


def test_a_file_and_typed_settings_give_the_same_classes(tmp_path):
    (tmp_path / "robot.yaml").write_text(FILE, encoding="utf-8")
    typed = ["topic=/labels", "kind=Class", "names='3=tall grass',6=Gewässer", "colors=[3=#55aa33 6=#000080]"]
    typed += ["passable=[3, 4.0]", "blocked=gewässer"]
    from_file = load_settings(tmp_path / "robot.yaml")
    for settings in (
        from_file,
        load_settings(None, [f"layers.cover.{text}" for text in typed]),
        Settings().updated(from_file.flat()),
        Settings().updated(from_file.chosen()),
    ):
        (layer,) = settings.layers
        assert (layer.name, layer.topic, layer.kind) == ("cover", "/labels", "class")
        assert layer.class_names() == {3: "tall grass", 6: "Gewässer"}
        assert layer.class_colors() == {3: (0x55, 0xAA, 0x33), 6: (0, 0, 128)}
        assert (layer.passable_ids(), layer.blocked_ids()) == ((3, 4), (6,))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"layers.slope.field": "a"}, "slope is taken"),
        ({"layers.Elevation.field": "a"}, "Elevation is taken"),
        ({"layers.a.field": "a", "layers.A.field": "b"}, "A is taken"),
        ({"layers.my layer.field": "a"}, "cannot name a layer"),
        ({"layers.a.feild": "a"}, "takes field, topic"),
        ({"layers": "a"}, "takes field, topic"),
        ({"layers.a.kind": "label"}, "one of value, class"),
        ({"layers.a.blocked": [1]}, "set layers.a.kind=class"),
        ({"layers.a.range": [5, 1]}, "lower value"),
        ({"layers.a.kind": "class", "layers.a.blocked": ["water"]}, "'water'; give an id"),
        ({"layers.a.kind": "class", "layers.a.blocked": [70000]}, "0 to 65535"),
        ({"layers.a.kind": "class", "layers.a.blocked": [1], "layers.a.passable": [1]}, "in both"),
        ({"layers.a.kind": "class", "layers.a.names": ["grass"]}, "as 3=grass"),
        ({"layers.a.kind": "class", "layers.a.colors": ["1=grassy"]}, "no colour"),
        ({f"layers.a{number}.field": "a" for number in range(9)}, "limit of 8"),
    ],
)
def test_a_wrong_setting_is_named(values, words):
    with pytest.raises(SettingsError, match=words):
        Settings().updated(values).layers[0].check()


def test_a_maps_layers_stay_but_for_what_is_given_and_keep_their_kind():
    stored = Settings().updated({"layers.a.field": "label", "layers.a.kind": "class", "layers.a.blocked": [1]}).vehicle
    given = Settings().updated({"layers.a.topic": "/labels", "layers.a.passable": [2], "layers.b.field": "heat"})
    old, new = with_stored_vehicle(given, stored).layers
    assert (old.field, old.topic, old.kind, old.blocked, old.passable) == ("", "/labels", "class", ("1",), ("2",))
    assert new.field == "heat"
    with pytest.raises(SettingsError, match="of the kind class"):
        with_stored_vehicle(Settings().updated({"layers.a.kind": "value"}), stored)
