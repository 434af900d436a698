import json

import laspy
import numpy as np
import pytest
from made_messages import ground_points
from PIL import Image
from pypcd4 import Encoding, PointCloud

from terrain_recon.cli.info import info
from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.decode import decode
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.scans.folder import find_scans
from terrain_recon.recordings.scans.readers import read_scan_file
from terrain_recon.recordings.topics.selection import select_inputs

SCAN = np.c_[ground_points(count=200), np.arange(200)].astype(np.float32)
FORMATS = ["bin", "ascii.pcd", "binary.pcd", "binary_compressed.PCD", "ascii.ply", "binary.ply", "las", "laz"]
POSES = [Transform.from_euler((step, 0.02 * step**2, 0.01 * step), yaw=0.04 * step) for step in range(12)]
CAMERA_FROM_LIDAR = Transform(np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0.0]]), np.array([0, -0.08, -0.27]))


def write_scan(path, form="bin"):
    path = path.with_name(f"{path.name}.{form.rpartition('.')[2]}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "bin":
        SCAN.tofile(path)
    elif form.lower().endswith("pcd"):
        PointCloud.from_xyzi_points(SCAN).save(path, Encoding(form[:-4]))
    elif form.endswith("ply"):
        kind = "ascii" if "ascii" in form else "binary_big_endian"
        fields = "".join(f"property float {name}\n" for name in ("x", "y", "z", "intensity"))
        text = "".join(" ".join(map(str, row)) + "\n" for row in SCAN.tolist()).encode()
        head = f"ply\nformat {kind} 1.0\nelement vertex {len(SCAN)}\n{fields}end_header\n".encode()
        path.write_bytes(head + (text if kind == "ascii" else SCAN.astype(">f4").tobytes()))
    else:
        cloud = laspy.create(point_format=3)
        cloud.header.scales = [1e-4] * 3
        cloud.x, cloud.y, cloud.z, cloud.intensity = SCAN.T
        cloud.write(path)
    return path


def write_folder(folder, names=range(12)):
    for name in names:
        write_scan(folder / str(name))
    return folder


def row(pose):
    return " ".join(f"{value:e}" for value in np.c_[pose.rotation, pose.translation].ravel())


def write_rows(path, poses):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(row, poses)))
    return str(path)


def stamps(folder, **settings):
    with open_recording(folder, pytest.fail, Settings().updated(settings)) as recording:
        return [decode(raw).stamp for raw in recording.messages(["/points"])]


def placed_frames(folder, values=(), start=0.0):
    settings = Settings().updated({"heading.correction": "never", **dict(values)})
    front = Synchronizer(settings, pytest.fail)
    with open_recording(folder, pytest.fail, settings) as recording:
        front.use_inputs(inputs := select_inputs(recording.topics, settings))
        return [placed for raw in play(recording, inputs, start) for placed in front.feed(raw)] + [*front.finish()]


def assert_at(frames, poses):
    assert np.array([placed.sensor.apply((1, 2, 3)) for placed in frames]) == pytest.approx(
        np.array([pose.apply((1, 2, 3)) for pose in poses]), abs=1e-4
    )


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_scan(tmp_path, form):
    cloud = read_scan_file(write_scan(tmp_path / "a", form), 0, "lidar")
    assert np.c_[cloud.points, cloud.intensity] == pytest.approx(SCAN, abs=1e-4)
    assert cloud.times is None and cloud.colors is None


@pytest.mark.parametrize("form", FORMATS)
def test_a_mangled_file_is_read_or_named(tmp_path, form):
    random, path = np.random.default_rng(0), write_scan(tmp_path / "a", form)
    whole, refused = path.read_bytes(), 0
    for _ in range(60):
        data = bytearray(whole[: random.integers(len(whole))] if random.random() < 0.3 else whole)
        for at in random.integers(min(len(data), random.choice([200, 400, 9999])) or 1, size=3):
            data[at : at + 1] = random.choice([b"9", b"\xff", b" ", b"\n", b"9999999", b""])
        path.write_bytes(data)
        try:
            assert read_scan_file(path, 0, "").points.shape[1] == 3
        except InputError as error:
            refused += 1
            assert str(path) in str(error)
    assert refused


def test_a_header_that_claims_too_many_points_is_refused(tmp_path):
    for form in ("binary.pcd", "ascii.ply"):
        path = write_scan(tmp_path / "a", form)
        path.write_bytes(path.read_bytes().replace(b" 200\n", b" 2000000000\n"))
        with pytest.raises(InputError, match="limit of 10,000,000"):
            read_scan_file(path, 0, "")


def test_other_programs_files_are_read(shared_data):
    clouds = {path.name: read_scan_file(path, 0, "") for path in (shared_data / "point_files").iterdir()}
    assert all(len(cloud.points) for cloud in clouds.values())
    assert (clouds["utm17_tab.pcd"].points == clouds["utm17_space.pcd"].points).all()
    assert clouds["table_scene_mug_stereo_textured.pcd"].colors.shape == (640 * 480, 3)
    assert clouds["simple.laz"].points.shape == clouds["autzen-utm.pcd"].points.shape == (1065, 3)


@pytest.mark.parametrize(
    "names",
    [
        ("1700000000.25", "1700000000.5", "1700000001.05"),
        ("scan_1700000000250000", "scan_1700000000500000", "scan_1700000001050000"),
        ("1700000000_250000000", "1700000000_500000000", "1700000001_50000000"),
    ],
)
def test_names_that_are_epoch_times_are_the_stamps(tmp_path, names):
    assert stamps(write_folder(tmp_path, names)) == [(170000000000 + n) * SECOND // 100 for n in (25, 50, 105)]


def test_stamps_come_from_a_table_or_else_from_the_rate(tmp_path):
    write_folder(tmp_path / "scans", (1, 2, 10))
    (tmp_path / "scans" / "._1.bin").write_bytes(b"of a file manager")
    assert stamps(tmp_path, **{"scans.rate": 4}) == [0, SECOND // 4, SECOND // 2]
    (tmp_path / "times.txt").write_text("time\r\n0.000000e+00\r\n1.5e-01\r\n\r\n3\r\n")
    assert stamps(tmp_path) == stamps(tmp_path / "scans") == [0, 150_000_000, 3 * SECOND]
    for text, cause in (("0\n1\n", "2 times for 3 scans"), ("0\n2\n1\n", "Line 3 .* no later")):
        (tmp_path / "times.txt").write_text(text)
        with pytest.raises(InputError, match=cause):
            stamps(tmp_path)


def test_rows_go_to_the_scans_in_natural_order_also_after_a_start(tmp_path):
    folder, settings = write_folder(tmp_path / "scans"), {"pose.trajectory": write_rows(tmp_path / "a.txt", POSES)}
    with open_recording(folder, pytest.fail) as recording:
        assert [scan.file.stem for scan in recording._source.scans] == [str(number) for number in range(12)]
    assert_at(placed_frames(folder, settings), POSES)
    assert_at(placed_frames(folder, settings, start=0.5), POSES[5:])
    write_rows(tmp_path / "a.txt", POSES[1:])
    with pytest.raises(InputError, match="11 poses for 12 scans"):
        placed_frames(folder, settings)


def test_one_stamped_pose_for_each_scan_times_the_scans(tmp_path):
    rows = [[1.7e9 + index / 4, *pose.translation, *pose.quaternion] for index, pose in enumerate(POSES)]
    np.savetxt(tmp_path / "a.tum", rows)
    assert_at(placed_frames(write_folder(tmp_path / "scans"), {"pose.trajectory": str(tmp_path / "a.tum")}), POSES)


@pytest.mark.parametrize("name", ["a.tum", "rows.txt"])
def test_a_tilde_in_the_trajectory_setting_is_the_home_folder(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savetxt(tmp_path / "a.tum", [[n / 4 + 1, *pose.translation, *pose.quaternion] for n, pose in enumerate(POSES)])
    write_rows(tmp_path / "rows.txt", POSES)
    assert_at(placed_frames(write_folder(tmp_path / "scans"), {"pose.trajectory": f"~/{name}"}), POSES)


@pytest.mark.parametrize("poses", ["poses/04.txt", "sequences/04/poses.txt"])
def test_a_kitti_sequence_brings_its_cameras_poses_and_its_photos(tmp_path, poses):
    sequence = write_folder(tmp_path / "sequences/04/velodyne", (f"{n:06}" for n in range(12))).parent
    write_scan(sequence / "voxels/000000")
    (sequence / "image_2").mkdir()
    Image.new("RGB", (64, 32)).save(sequence / "image_2/000003.png")
    (sequence / "calib.txt").write_text(f"P2: 50 0 32 3 0 50 16 0 0 0 1 0\nTr: {row(CAMERA_FROM_LIDAR)}\n")
    write_rows(tmp_path / poses, [CAMERA_FROM_LIDAR @ pose @ CAMERA_FROM_LIDAR.inverse() for pose in POSES])
    with open_recording(sequence, pytest.fail) as recording:
        mount = decode(next(recording.messages(["/tf_static"]))).links[0]
        assert select_inputs(recording.topics, Settings()).camera
    assert mount.position == pytest.approx([0.27, 0.06, -0.08])
    assert_at(placed_frames(sequence), POSES)
    for file in (str(tmp_path / poses), write_rows(tmp_path / "of the lidar.txt", POSES)):
        assert_at(placed_frames(sequence, {"pose.trajectory": file}), POSES)


def test_points_are_timed_by_azimuth_only_on_request(tmp_path):
    write_rows(write_folder(tmp_path) / "poses.txt", POSES)
    assert placed_frames(tmp_path)[5].sweep is None
    placed = placed_frames(tmp_path, {"laser.spin": "clockwise"})[5]
    cloud = placed.frame.content.cloud
    assert placed.sweep
    assert cloud.times == pytest.approx(-0.05 * np.arctan2(SCAN[:, 1], SCAN[:, 0]) / np.pi, abs=1e-6)


def test_an_unreadable_file_is_named_and_counted(cli, tmp_path, capsys):
    write_rows(write_folder(tmp_path / "scans") / "poses.txt", POSES)
    (tmp_path / "scans/7.bin").write_bytes(bytes(21))
    info(tmp_path / "scans", as_json=True)
    assert "7.bin" in json.loads(capsys.readouterr().out)["problems"][0]
    result = cli("build", tmp_path / "scans", "-o", tmp_path / "a.terrain")
    assert "7.bin" in result.stderr and "Fused 11 of 12" in result.stdout


def test_info_describes_scans_that_have_no_poses(tmp_path, capsys):
    write_folder(tmp_path)
    info(tmp_path)
    assert "with poses from the scans alone\n  /points  12\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    "names",
    [
        ["98.25", "98.375", "98.5", "99", "100.125"],
        ["scan_98.25", "scan_98.375", "scan_98.5"],
        ["3.1", "3.2", "3.10"],  # Both 3.1 and 3.10 exist, so these are counters.
        ["run2_9", "run2_10", "run10_1"],
    ],
)
def test_scans_are_taken_in_order_of_time(tmp_path, names):
    for name in names:
        (tmp_path / f"{name}.bin").touch()
    assert [file.stem for file in find_scans(tmp_path)] == names


def test_scans_named_for_their_seconds_get_those_stamps_unless_a_rate_is_set(tmp_path):
    folder = write_folder(tmp_path, ["98.25", "98.375", "98.5"])
    assert stamps(folder) == [98_250_000_000, 98_375_000_000, 98_500_000_000]
    assert stamps(folder, **{"scans.rate": 10}) == [0, SECOND // 10, SECOND // 5]
