"""Runs each benchmark that is not on the scoreboard at its smallest size. No figure is judged."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import laps, limits, paper, peers, scale, speed

CHECKOUT = Path(__file__).parents[2]


def in_own_process(code):
    """Some benchmarks fork or change directory, which a process with other threads and tests must not."""
    done = subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def short_kitti_drive(kitti_drive, tmp_path):
    """Frames 40 to 43, which have photos, as a drive of their own."""
    short = tmp_path / "day" / kitti_drive.name
    shutil.copytree(kitti_drive.parent, short.parent, ignore=shutil.ignore_patterns("0*"))
    for stamps in short.glob("*/timestamps*.txt"):
        stamps.write_text("\n".join(stamps.read_text().splitlines()[40:44]))
    for frame in kitti_drive.glob("*/data/000000004[0-3].*"):
        (short / frame.relative_to(kitti_drive)).with_stem(f"{int(frame.stem) - 40:010}").symlink_to(frame)
    return short


def test_speed(short_kitti_drive, capsys):
    speed.main(short_kitti_drive, rounds=1)
    # Four scans take less time than the start-up varies by, so a ratio may be negative.
    assert re.search(r"render a still +\d.*Two cores against one: -?\d", capsys.readouterr().out, re.DOTALL)


def test_scale(capsys):
    pytest.importorskip("distributed")
    scale.main(kilometres=0.04, recording_seconds=0.5)
    assert re.search(r"to \.glb: peak MB +\d.*gain +\d", capsys.readouterr().out, re.DOTALL)


def test_laps(capsys):
    laps.main(laps=1, kilometres=0)
    assert re.search(r"1 laps\n +ms a frame +\d", capsys.readouterr().out)


def test_paper(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    paper.main(frames=40, picture=tmp_path / "paper.png")
    assert "lead" in capsys.readouterr().out
    assert (tmp_path / "paper.png").exists()


def test_peers(made_data, tmp_path, capsys):
    peers.main(made_data, ["nclt"], tmp_path, quick=True)
    assert re.search(r"\| nclt \| imu \| \d.* rko_lio", capsys.readouterr().out)


def test_limits(capsys):
    limits.main(["Characters in a row"], ["past"])
    assert re.search(r"Characters in a row \| [\d.]+ s, \d+ MB \| error", capsys.readouterr().out)


@pytest.mark.parametrize("name", limits.CASES)
def test_the_input_for_each_limit_can_be_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    limit, write = limits.CASES[name]
    assert write(max(limit // 1000, min(limit, 20_000) // 4))
    assert any(tmp_path.iterdir())


def test_web_page(workspace, capsys):
    pytest.importorskip("playwright")
    from benchmarks import web_page
    from benchmarks.bags import sequence_bag
    from benchmarks.sequences import load_sequence

    if not web_page.CHROMIUM:
        pytest.skip("Chromium is not installed")
    web_page.main([workspace.build(sequence_bag(workspace, load_sequence(workspace, "nclt"), "own")).path])
    assert "area over the scale bar's" in capsys.readouterr().out


def test_kills():
    pytest.importorskip("rclpy")
    assert "| build | 1 | 0 |" in in_own_process("from benchmarks import kills; kills.main(count=2)")


def test_live(capsys):
    pytest.importorskip("rclpy")
    from benchmarks import live

    live.measure_drive("a short drive", *live.simulated_messages(4.2, speed=5, points=16_000), settling=1)
    live.measure_load("a short drive", *live.simulated_messages(0.5, speed=5, points=16_000), ["costmap"], settling=0)
    live.measure_overload(30, seconds=0.5, points=16_000, settling=0)
    assert re.search(r"new ground within.*with costmap subscribed.*Overload", capsys.readouterr().out, re.DOTALL)


def test_markers(capsys):
    pytest.importorskip("rclpy")
    from benchmarks import markers

    markers.main(loop=80, live_from=10, overlap=20, settling=1)
    assert "walls from their true faces" in capsys.readouterr().out


def test_localizing(capsys):
    from benchmarks import localizing

    localizing.main(None, kilometres=0.04, seconds=0.5)
    assert re.search(r"peak MB +\d", capsys.readouterr().out)


def test_navigation(tmp_path):
    pytest.importorskip("rclpy")
    from benchmarks import navigation

    assert navigation.slowed(0.5, tmp_path)["use_sim_time"]
    assert "controller_frequency: 5.0" in (tmp_path / "nav2.yaml").read_text()


def test_soak(capsys):
    pytest.importorskip("rclpy")
    from benchmarks import soak

    soak.main(minutes=0.05, frame_rate=2)
    assert "exited with 0 and 0" in capsys.readouterr().out


def test_two_machines(capsys):
    pytest.importorskip("rclpy")
    from benchmarks import two_machines

    if not two_machines.is_possible():
        pytest.skip("this needs iproute2, nftables and the right to make network namespaces")
    two_machines.main(seconds=4)
    assert "The longest gap" in capsys.readouterr().out
