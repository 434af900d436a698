"""TUM trajectories, as programs write them and as people save them."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from terrain_recon.errors import InputError
from terrain_recon.files.table import read_table
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import StampedPose
from terrain_recon.recordings.tum import kitti_poses, read_tum, tum_line

PLAIN = "1700000000.123456789 1.5 -2 3 0 0 0.6 0.8\n1700000001 500000.001 5500000.002 1e1 0 0 0 1\n"
HEADER = "timestamp tx ty tz qx qy qz qw\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tum") / "my 경로.tum"

    def read_back(text, encoding="utf-8"):
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return [(p.stamp, *p.pose.translation, round(p.pose.yaw, 6)) for p in read_tum(path)]

    return read_back


def test_stamps_keep_their_nanoseconds_and_positions_their_millimetres(read):
    expected = [(1700000000123456789, 1.5, -2, 3, 1.287002), (1700000001000000000, 500000.001, 5500000.002, 10, 0)]
    assert read(PLAIN) == expected


def test_what_is_written_is_read_back(read):
    pose = StampedPose(1700000000000000001, Transform.from_euler((500000.001, -2, 3), 0.1, 0.2, 3.0))
    assert read(tum_line(pose)) == [(pose.stamp, 500000.001, -2, 3, 3.0)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "  # note\n\n"),
        f"# ground truth\n# {HEADER}{PLAIN}",
        f"Drive 2 of 3\n\n{HEADER}{PLAIN}{HEADER}",
        (HEADER + PLAIN).replace(" ", ","),
        PLAIN.replace(" ", ", "),
        PLAIN.replace(" ", "\t").replace("\n", "\t\n") + "\t\t\n",
        PLAIN.replace(" ", ";") + ";;;;;;;\n",
        "sep=;\n" + PLAIN.replace(" ", ";").replace(".", ","),
        "".join('"' + line.replace(" ", '","') + '"\n' for line in PLAIN.splitlines()),
        PLAIN.replace("-", "\u2212"),
        "".join(reversed(PLAIN.splitlines(keepends=True))),
        PLAIN + PLAIN,
        PLAIN + "1700000002 nan nan nan 0 0 0 1\n1700000003 0 0 0 0 0 0 0\n",
        "timestamp,x_m,y_m,z_m,qw,qx,qy,qz\n1700000000.123456789,1.5,-2,3,0.8,0,0,0.6\n"
        "1700000001,500000.001,5500000.002,10,1,0,0,0\n",
        HEADER.replace("timestamp", "stamp_ns") + PLAIN.replace(".1234", "1234").replace("01 5000", "01000000000 5000"),
        "x,y,z,qw,qx,qy,qz,time (s),note\n1.5,-2,3,0.8,0,0,0.6,1700000000.123456789,a\n"
        "500000.001,5500000.002,10,1,0,0,0,1700000001,b\n",
    ],
)
def test_other_ways_of_saving_give_the_same_poses(read, text):
    assert read(text) == read(PLAIN)


def test_utf16_gives_the_same_poses(read):
    assert read(PLAIN, "utf-16") == read(PLAIN)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no usable pose"),
        (HEADER, "no usable pose"),
        ("# t x y z q0 q1 q2 q3\n" + PLAIN, "name them `stamp x y z qx qy qz qw`"),
        (PLAIN + "1700000002 1 2 3\n", "Line 3 .* has 4 values"),
        ("1 0 0 0 0 1 0 0 0 0 1 0\n", "KITTI"),
        (PLAIN.replace("1.5", "1.5m"), "Line 1 .*: x is '1.5m'"),
        ("1700000000123456789 0 0 0 0 0 0 1\n", "not in seconds"),
        ("1 0 0 0 1 5 6 7\n", "quaternion has length"),
        ("1.7E+09 0 0 0 0 0 0 1\n1.7E+09 1 0 0 0 0 0 1\n", "all their digits"),
        ("#REF!,0,0,0,0,0,0,1\n", "stamp is '#REF!'"),
        ("1,,0,0,0,0,0,1\n", "x is ''"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)


cells = st.sampled_from(
    ["0", "1", "0", "1e999", "-1", "nan", "", "x", "1,5", '"', "#", "qw", "\u0663", "9" * 400, "1e-999"]
)
rows = st.tuples(st.sampled_from(" ,;\t|"), st.lists(cells, min_size=7, max_size=9)).map(
    lambda row: row[0].join(row[1])
)


@given(st.binary(max_size=200) | st.text(max_size=200) | st.lists(rows, max_size=3).map("\n".join))
def test_any_file_gives_finite_poses_or_a_clear_error(read, text):
    with contextlib.suppress(InputError):
        assert np.isfinite(np.array(read(text), float)).all()


KITTI = "1 0 0 0 0 1 0 0 0 0 1 0\n2.8e-01 -9.6e-01 0 1.5 9.6e-01 2.8e-01 0 -2 0 0 1 3\n"


@pytest.mark.parametrize("text", [KITTI, KITTI.replace(" ", ";"), KITTI.replace("\n", " 0 0 0 1\n")])
def test_kitti_rows_give_poses(tmp_path, text):
    poses = [(*pose.translation, round(pose.yaw, 6)) for pose in kitti_rows(tmp_path, text)]
    assert poses == [(0, 0, 0, 0), (1.5, -2, 3, 1.287002)]


def test_a_kitti_row_that_mirrors_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Line 2 .* no rigid pose"):
        kitti_rows(tmp_path, KITTI.replace("1 3", "-1 3"))


def kitti_rows(folder, text):
    (folder / "poses.txt").write_text(text)
    return kitti_poses(read_table(folder / "poses.txt", {}, []))
