import contextlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.decode import decode
from terrain_recon.recordings import kitti
from terrain_recon.recordings.recording import open_recording

NOON = 1_317_038_400 * 10**9  # 2011-09-26 12:00 UTC
LEFT, RIGHT = (f"/stereo/{side}/camera_info" for side in ("left", "right"))
P2, P3 = "700 0 600 42 0 700 170 0 0 0 1 0", "700 0 600 -336 0 700 170 0 0 0 1 0"


def stamps(offset):
    return "".join(f"2011-09-26 12:00:0{frame + 1 + offset:.9f}\n" for frame in range(3))


TEXTS = {
    "calib_imu_to_velo.txt": "calib_time: 25-May-2012 16:47:16\nR: 1 0 0 0 1 0 0 0 1\nT: -0.8 0.3 -0.9\n",
    "calib_velo_to_cam.txt": "R: 0 -1 0 0 0 -1 1 0 0\nT: 0 -0.1 -0.3\n",
    "calib_cam_to_cam.txt": f"R_rect_00: 1 0 0 0 1 0 0 0 1\nS_rect_02: 8 6\nP_rect_02: {P2}\n"
    f"S_rect_03: 8 6\nP_rect_03: {P3}\n",
    **{
        f"drive_sync/{sensor}/timestamps.txt": stamps(0)
        for sensor in ("oxts", "velodyne_points", "image_02", "image_03")
    },
    "drive_sync/velodyne_points/timestamps_start.txt": stamps(-0.06),
    "drive_sync/velodyne_points/timestamps_end.txt": stamps(0.06),
    **{f"drive_sync/oxts/data/{n:010}.txt": f"49 8.4 11{n} 0 0 1.5" + " 0.5" * 24 + "\n" for n in range(3)},
}


def write_drive(day, texts=TEXTS):
    """Scan 1 is missing, and only frame 2 has images."""
    files = {name: text.encode() for name, text in texts.items()}
    scan = np.float32([[0, 5, -1, 0.1], [5, 0, -1, 0.2], [0, -5, -1, 0.3]]).tobytes()
    files |= {f"drive_sync/velodyne_points/data/{n:010}.bin": scan for n in (0, 2)}
    red = cv2.imencode(".png", np.full((6, 8, 3), (0, 0, 255), np.uint8))[1].tobytes()
    files |= {f"drive_sync/image_0{camera}/data/{2:010}.png": red for camera in (2, 3)}
    for name, data in files.items():
        (day / name).parent.mkdir(parents=True, exist_ok=True)
        (day / name).write_bytes(data)
    return day / "drive_sync"


def read_drive(path, warn=pytest.fail, topics=None):
    found = {}
    with open_recording(path, warn) as recording:
        for raw in recording.messages(topics or [topic.name for topic in recording.topics]):
            found.setdefault(raw.topic, []).append(decode(raw))
    return found


def test_each_file_takes_the_stamp_of_its_own_line_and_points_are_timed_by_azimuth(tmp_path):
    drive = read_drive(write_drive(tmp_path))
    assert [cloud.stamp - NOON for cloud in drive[kitti.POINTS]] == [10**9, 3 * 10**9]
    np.testing.assert_allclose(drive[kitti.POINTS][0].times, [-0.03, 0, 0.03], atol=1e-6)
    assert [fix.altitude for fix in drive[kitti.FIX]] == [110, 111, 112]
    assert Transform.from_quaternion((0, 0, 0), drive[kitti.IMU][0].quaternion).yaw == pytest.approx(1.5)
    assert drive["/stereo/left/image_rect_color/compressed"][0].pixels[0, 0].tolist() == [255, 0, 0]


def test_mounts_and_cameras_project_a_point_as_kittis_own_matrices_do(tmp_path):
    drive = read_drive(write_drive(tmp_path))
    links = drive[kitti.MOUNTS][0].links
    mounts = {link.child_frame: Transform.from_quaternion(link.position, link.quaternion) for link in links}
    np.testing.assert_allclose(mounts["velodyne"].translation, [0.8, -0.3, 0.9])
    for topic, matrix in ((LEFT, P2), (RIGHT, P3)):
        camera = drive[topic][0]
        seen = (mounts[camera.frame].inverse() @ mounts["velodyne"]).apply([10, 2, -1])
        wanted = np.array(matrix.split(), float).reshape(3, 4) @ [-2, 1 - 0.1, 10 - 0.3, 1]
        np.testing.assert_allclose(camera.projection @ [*seen, 1], wanted)
    assert drive[LEFT][0].projection[0, 3] == 0


def test_text_saved_on_windows_and_a_blank_line_for_a_missing_scan_change_nothing(tmp_path):
    texts = {name: "\ufeff" + text.replace("\n", " \r\n") for name, text in TEXTS.items()}
    texts["drive_sync/velodyne_points/timestamps.txt"] = stamps(0).replace("2011-09-26 12:00:02.000000000", "")
    drive = read_drive(write_drive(tmp_path, texts))
    assert [cloud.stamp - NOON for cloud in drive[kitti.POINTS]] == [10**9, 3 * 10**9]
    assert len(drive[kitti.FIX]) == 3


def test_missing_calibration_stops_the_lidar_but_not_the_poses(tmp_path):
    path = write_drive(tmp_path, {name: text for name, text in TEXTS.items() if "calib" not in name})
    assert len(read_drive(path, topics=[kitti.FIX])[kitti.FIX]) == 3
    with pytest.raises(InputError, match=r"calib_imu_to_velo\.txt is missing"):
        read_drive(path)


def test_a_bad_navigation_row_and_a_missing_camera_calibration_are_named_and_left_out(tmp_path):
    texts = TEXTS | {f"drive_sync/oxts/data/{1:010}.txt": "49 8.4", "calib_cam_to_cam.txt": ""}
    warnings = []
    drive = read_drive(write_drive(tmp_path, texts), warnings.append)
    assert {topic: len(messages) for topic, messages in drive.items()} == {
        kitti.MOUNTS: 1,
        kitti.FIX: 2,
        kitti.IMU: 2,
        kitti.POINTS: 2,
    }
    assert ["P_rect_02" in warnings[0], "0000000001.txt" in warnings[1]] == [True, True]


@settings(max_examples=120)
@given(
    name=st.sampled_from(sorted(TEXTS)),
    at=st.integers(0, 150),
    cut=st.integers(0, 6),
    word=st.sampled_from(["", "nan", "1e999", "1e300", "-", "9999", "0", "\n", ":", " ", "٣", "\0"]),
)
def test_garbled_text_gives_usable_messages_or_a_clear_refusal(tmp_path_factory, name, at, cut, word):
    at %= len(TEXTS[name])
    texts = TEXTS | {name: TEXTS[name][:at] + word + TEXTS[name][at + cut :]}
    with contextlib.suppress(InputError):
        drive = read_drive(write_drive(tmp_path_factory.getbasetemp() / "garbled", texts), lambda _: None)
        assert all(np.isfinite(link.quaternion).all() for link in drive[kitti.MOUNTS][0].links)
        assert drive[kitti.POINTS][0].points.shape == (3, 3)


def test_a_converted_drive_holds_the_same_messages(cli, tmp_path):
    drive, bag = write_drive(tmp_path / "день 1"), tmp_path / "сумка 1"
    assert "Wrote 13 messages" in cli("convert", drive, "-o", bag).stdout
    with open_recording(drive, pytest.fail) as source, open_recording(bag, pytest.fail) as converted:
        assert converted.topics == source.topics
        assert source.has_unknown_datum
        names = [topic.name for topic in source.topics]
        assert list(converted.messages(names)) == list(source.messages(names))
    assert "would replace the input" in cli("convert", bag, "-o", bag, "--overwrite", ok=False).stderr


def test_a_photo_takes_the_stamp_of_the_scan_that_triggered_it(tmp_path):
    late = {"drive_sync/image_02/timestamps.txt": stamps(0.011), "drive_sync/image_03/timestamps.txt": stamps(0.4)}
    drive = read_drive(write_drive(tmp_path, TEXTS | late))
    assert (drive[LEFT][0].stamp - NOON, drive[RIGHT][0].stamp - NOON) == (3 * 10**9, 3_400_000_000)
