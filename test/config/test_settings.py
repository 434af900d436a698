import pytest

from terrain_recon.config.parameter_file import load_settings
from terrain_recon.config.schema import entries
from terrain_recon.config.settings import Settings
from terrain_recon.errors import SettingsError, TerrainError

PLAIN = """\
/**:
  ros__parameters:
    use_sim_time: true
    resolution: 0.2
    laser:
      max_range: 30.0
    heading.correction: never
    mounts:
      lidar: [0.0, 0.0, 1.5, 0.0, 0.0, 0.0]
"""
MEANT = Settings().updated(
    {"resolution": 0.2, "laser.max_range": 30, "heading.correction": "never", "mounts.lidar": [0, 0, 1.5, 0, 0, 0]}
)
SAVED = {
    "plain": PLAIN.encode(),
    "BOM and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": PLAIN.encode("utf-16"),
    "comments and blank lines": ("# größe\n\n" + PLAIN.replace("0.2", "0.2  # m\n")).encode("cp1252"),
    "integers": PLAIN.replace(".0", "").encode(),
    "exponents and quotes": PLAIN.replace("0.2", "2e-1").replace("30.0", "'30'").encode(),
    "under the node's name": PLAIN.replace("/**", "/robot/terrain_mapper").encode(),
    "beside another node's": (PLAIN + "planner:\n  ros__parameters:\n    speed: 3\n").encode(),
    "with no ROS heading": "".join(line[4:] for line in PLAIN.splitlines(True)[2:]).encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_parameter_file_means_the_same_however_it_was_saved(tmp_path, how):
    (path := tmp_path / "моя карта.yaml").write_bytes(SAVED[how])
    assert load_settings(path) == MEANT


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("resolution", "resolutoin", "nearest is 'resolution'"),
        ("0.2", "0,2", "decimals with a point"),
        ("0.2", "-1", "between 0.005 and 10 m"),
        ("never", "off", "YAML reads on and off"),
        ("    laser", "\tlaser", "Line 5"),
        ("1.5, ", "", "list of 6"),
        ("/**", "mapper", "none for terrain_mapper"),
        ("    heading", "    resolution: 0.3\n    heading", "resolution.*twice"),
    ],
)
def test_a_mistake_in_a_parameter_file_is_named(tmp_path, old, new, message):
    (path := tmp_path / "robot.yaml").write_text(PLAIN.replace(old, new))
    with pytest.raises(TerrainError, match=message):
        load_settings(path)


def test_assignments_win_over_the_file(tmp_path):
    (path := tmp_path / "robot.yaml").write_text(PLAIN)
    settings = load_settings(path, ["resolution=1", "height_map.center=[5, 0]", "topics.points=/a,/b"])
    assert (settings.resolution, settings.laser.max_range) == (1.0, 30.0)
    assert (settings.height_map.center, settings.topics.points) == ((5.0, 0.0), ("/a", "/b"))


@pytest.mark.parametrize("word, message", [("resolution", "KEY=VALUE"), ("clearance=3", "'fusion.clearance'")])
def test_a_bad_assignment_is_named(word, message):
    with pytest.raises(TerrainError, match=message):
        load_settings(None, [word])


def test_every_default_passes_its_own_check_and_survives_storage():
    assert Settings().updated(MEANT.flat()) == MEANT
    assert all(entry.spec.meaning for entry in entries(Settings()))


@pytest.mark.parametrize(
    ("typed", "props"),
    [
        ("rock.ase@x=12,y=-3.5", ("rock.ase@x=12,y=-3.5",)),
        ("rock.ase@x=12, y=-3,5 tree.ase,2.ase@yaw=9", ("rock.ase@x=12, y=-3,5", "tree.ase", "2.ase@yaw=9")),
        ("['my rock.ase@x=1,y=2', \"b.ase\"]", ("my rock.ase@x=1,y=2", "b.ase")),
        (["rock.ase@x=12", "y=-3.5", "b.ase"], ("rock.ase@x=12,y=-3.5", "b.ase")),
    ],
)
def test_a_props_placement_stays_with_it(typed, props):
    assert Settings().updated({"mesh.props": typed}).mesh.props == props


def test_a_leading_zero_changes_no_number_and_no_name(tmp_path):
    (file := tmp_path / "a.yaml").write_text("laser.max_range: 060\nmounts:\n  007: [010, 0, 0, 0, 0, 0]\n")
    settings = load_settings(file)
    assert (settings.laser.max_range, settings.mounts) == (60, {"007": (10, 0, 0, 0, 0, 0)})
    file.write_text("laser.max_range: 1:30\n")
    with pytest.raises(SettingsError, match="plain number"):
        load_settings(file)
