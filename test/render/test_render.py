import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from made_maps import make_graph, make_map
from made_models import CRANE
from made_street import MOUNT, map_street
from made_street import picture as street_picture
from PIL import Image, ImageGrab, ImageSequence

from terrain_recon.config.film import RenderOptions
from terrain_recon.driving.routes import Route
from terrain_recon.errors import TerrainError
from terrain_recon.export.meshes.models import load_prop
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.terrain_map import open_map
from terrain_recon.render import scenery
from terrain_recon.render.camera import RecordedCamera
from terrain_recon.render.engine import load_open3d
from terrain_recon.render.film import Staging, render_map
from terrain_recon.render.stage import Surroundings, paint

EAST, NORTH = 456_000.0, 5_430_000.0
SIZE = (160, 90)


def two_fields(x, y):
    """Driving east, red lies to the left and green to the right."""
    return np.where((y > NORTH)[..., None], (200, 30, 30), (30, 200, 30))


@pytest.fixture(scope="module")
def map_file(tmp_path_factory):
    drive = [(step * 10**9, EAST + step, NORTH, 101, 0, 0, 0, 1) for step in range(2, 30)]
    bounds = (EAST, NORTH - 10, EAST + 60, NORTH + 10)
    path = tmp_path_factory.mktemp("map") / "a.terrain"
    return make_map(path, lambda x, y: 100.0, bounds, 0.2, color=two_fields, trajectory=drive)


@pytest.fixture
def still(map_file, tmp_path):
    def render(staging=None, **options):
        with open_map(map_file) as terrain:
            render_map(
                terrain, tmp_path / "a.png", RenderOptions(SIZE, **options), staging or Staging(), warn=pytest.fail
            )
        return np.asarray(Image.open(tmp_path / "a.png"), float)

    return render


def where(picture, channel):
    """The rows and columns at which a channel outweighs the others."""
    return np.nonzero(picture[..., channel] > 2 * np.delete(picture, channel, axis=-1).max(axis=-1))


def test_an_overview_shows_all_the_map_with_north_away(still):
    picture = still()
    (red_rows, red_columns), (green_rows, green_columns) = where(picture, 0), where(picture, 1)
    assert red_rows.mean() < green_rows.mean()
    assert 0 < green_columns.min() < 10 and 150 < green_columns.max() < 159
    assert np.median(picture[red_rows, red_columns], axis=0) == pytest.approx((200, 30, 30), abs=12)


def test_a_flight_looks_along_the_drive_into_linear_fog(still):
    picture = still(at=0, fog=30)
    assert where(picture, 0)[1].max() < 80 <= where(picture, 1)[1].min()
    # The camera is 4 m up, tilted to the ground 16 m ahead, and sees 70 degrees across.
    down = np.arctan(4 / 16) + np.arctan((np.arange(90) - 44.5) * np.tan(np.radians(35)) / 80)
    fog = np.clip((4 / np.sin(down[down > 0.1]) / 30 - 0.4) / 0.6, 0, 1)
    red, blue_sky = picture[down > 0.1, 83, 0], picture[0, 83]
    assert red == pytest.approx(red[-1] + fog * (214 - red[-1]), abs=3)
    assert blue_sky[2] > blue_sky[0] + 25


def test_waypoints_turn_the_camera_round(still):
    picture = still(Staging(Route(np.array([(EAST + 50, NORTH), (EAST + 30, NORTH)]))))
    assert where(picture, 1)[1].max() < 80 <= where(picture, 0)[1].min()


def test_a_prop_stands_on_the_ground_and_plays_its_animation(still, tmp_path):
    (tmp_path / "crane.ase").write_text(CRANE.replace("MTLID 0", "MTLID 1"))
    staging = Staging(props=[load_prop(f"{tmp_path}/crane.ase@x={EAST - 15},y={NORTH},scale=2", pytest.fail)])
    lying, raised = (where(still(staging, at=0.02, duration=seconds), 2) for seconds in (5, 50))
    assert raised[0].mean() < lying[0].mean() - 5
    assert raised[1].mean() < lying[1].mean() - 5


def test_a_map_too_wide_for_one_piece_is_drawn_with_larger_cells(monkeypatch):
    monkeypatch.setattr(scenery, "_MOST_CELLS_A_SIDE", 256)
    graph = make_graph(lambda x, y: 0.1 * x, (-40, -3, 40, 3))
    piece = scenery.scenery_within(graph, graph.bounds(), "camera").ground
    x, _, z = piece.vertices.T
    assert piece.region.resolution == pytest.approx(0.4)
    assert (x.min(), x.max()) == pytest.approx((-40, 40), abs=0.3)
    assert z == pytest.approx(0.1 * x, abs=0.03)


def test_a_map_with_no_drive_is_circled(tmp_path):
    with open_map(make_map(tmp_path / "a.terrain", lambda x, y: 0.2 * x, (0, 0, 9, 4))) as terrain:
        assert "round the map" in render_map(terrain, tmp_path / "a.gif", RenderOptions(SIZE, 5, 1), Staging())
    assert Image.open(tmp_path / "a.gif").n_frames == 5


def test_the_command_films_the_rover_as_a_gif(cli, map_file, tmp_path):
    cli(
        "render",
        map_file,
        "-o",
        tmp_path / "new" / "a.GIF",
        "--size",
        "160x90",
        "--duration",
        0.4,
        "--vehicle",
        "rover",
    )
    frames = [np.asarray(f.convert("RGB"), int) for f in ImageSequence.Iterator(Image.open(tmp_path / "new" / "a.GIF"))]
    assert len(frames) == 5
    for red, green, blue in (frame[40:70, 70:90].reshape(-1, 3).T for frame in frames):
        assert ((red > green + 40) & (green > blue + 60)).sum() > 20  # orange


def test_an_mp4_of_odd_size_plays_for_its_duration(map_file, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    with open_map(map_file) as terrain:
        render_map(terrain, tmp_path / "a.mp4", RenderOptions((161, 91), 10, 1), Staging())
    about, *frames = ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert (about["codec"], about["fps"], len(frames)) == ("h264", 10, 10)
    assert where(np.frombuffer(frames[5], np.uint8).reshape(92, 162, 3).astype(int), 0)[1].max() < 84


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "a.avi"], ".mp4"),
        (["-o", "a.png", "--size", "big"], "1920x1080"),
        (["-o", "a.png", "--at", "2"], "between 0 and 1"),
        (["-o", "a.gif", "--at", "0"], "render a .png"),
        (["-o", "a.gif", "--duration", "3000"], "too many for a GIF"),
        (["-o", "a.png", "--prop", "gone.ase"], "no model file"),
    ],
)
def test_a_bad_option_is_explained_and_nothing_is_written(cli, map_file, tmp_path, words, message):
    assert message in cli("render", map_file, *words, ok=False, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


@pytest.fixture
def open3d():
    try:
        return load_open3d()
    except TerrainError as error:
        pytest.skip(str(error))


def test_view_without_a_display_points_to_render(cli, map_file, open3d):
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    assert "terrain-recon render" in cli("view", map_file, ok=False, env=environment).stderr


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="Xvfb is not installed")
def test_view_shows_the_map_until_interrupted_and_fails_once_the_display_is_gone(cli, map_file, open3d):
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "1400x800x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        environment = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        viewer = subprocess.Popen(
            [sys.executable, "-m", "terrain_recon", "view", map_file],
            env=environment,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
        )
        try:
            red = green = ()
            deadline = time.monotonic() + 120
            while len(green) < 50_000 and viewer.poll() is None and time.monotonic() < deadline:
                time.sleep(0.5)
                screen = np.asarray(ImageGrab.grab(xdisplay=environment["DISPLAY"]), int)
                red, green = where(screen, 0)[0], where(screen, 1)[0]
            assert len(green) >= 50_000
            assert red.mean() < green.mean()
            viewer.send_signal(signal.SIGINT)
            viewer.wait(30)
        finally:
            viewer.kill()
            server.terminate()
    assert "does not answer" in cli("view", map_file, ok=False, env=environment).stderr


def test_a_render_shows_the_photos_and_what_stereo_saw(tmp_path):
    map_street(tmp_path / "a.terrain", has_van=False)
    camera = RecordedCamera(
        Transform.from_euler((4.4, 0, 1.6), *MOUNT[3:]), 200.0, lens=(300, 300, 199.5, 149.5), image_size=(400, 300)
    )
    with open_map(tmp_path / "a.terrain") as terrain:
        rendered = paint(camera, (400, 300), Surroundings(terrain, RenderOptions()).seen_by(camera))
    true = street_picture(camera.pose, [], 1.0)
    for part in (np.s_[230:, 150:250, 0], np.s_[85:125, 150:250, 0]):  # the road, and the upper storey
        assert np.corrcoef(rendered[part].ravel(), true[part].ravel())[0, 1] > 0.8
