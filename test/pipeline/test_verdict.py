"""The terminal, `info`, /diagnostics and the web page give one verdict, with its error and its places of trouble."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from made_messages import write_ros2

from terrain_recon.cli.info import info
from terrain_recon.config.settings import Settings
from terrain_recon.export.rasters.cutout import Cutout
from terrain_recon.export.web.figures import site_figures
from terrain_recon.export.web.gathering import gather
from terrain_recon.export.web.path import DrivenPath
from terrain_recon.export.web.verdict import client_verdict
from terrain_recon.map.terrain_map import open_map
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.mapping.verdict import describe_verdict, worst_verdict
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.odometry.quality import FrameQuality, QualityLog
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.pipeline.report import summarize
from terrain_recon.simulation.drive import IMU_TOPIC, Drive
from terrain_recon.simulation.scenario import Gnss, Leg, Scenario

DRIVE = Drive(Scenario("street", "lidar", (Leg(2, 2, spin=30),), points=15000, reach=30, imu=True))
SETTINGS = Settings().updated({"resolution": 0.25, "heading.correction": "never"})


def report_with(lost=0, sigma=0.001):
    log = QualityLog()
    for index in range(40):
        covariance = np.diag([sigma**2] * 3 + [0] * 3)
        position = np.array([index, 7.0, 0])
        frame = FrameQuality(index * SECOND, position, True, distance=0.01, covariance=covariance)
        log.add(dataclasses.replace(frame, lost=20 <= index < 20 + lost), lambda _: None)
    return log.report()


def quality(terrain):
    return client_verdict(terrain, DrivenPath.of(Cutout.of(terrain)))


def build(path, **options):
    pipeline = Pipeline(SETTINGS, DRIVE.inputs, path, **options)
    for message in DRIVE:
        pipeline.feed(message)
    pipeline.close()
    return pipeline.report()


def test_a_map_and_one_merged_from_it_tell_what_the_terminal_told(tmp_path, monkeypatch, capsys):
    assert build(tmp_path / "sound.terrain")["quality"]["verdict"] != "poor"
    monkeypatch.setattr(Odometry, "report", lambda _: report_with(lost=10, sigma=0.02))
    terminal = summarize(build(tmp_path / "poor.terrain"))
    merge_maps([tmp_path / "sound.terrain", tmp_path / "poor.terrain"], tmp_path / "both.terrain", print, float)
    for path in (tmp_path / "poor.terrain", tmp_path / "both.terrain"):
        capsys.readouterr()
        info(path)
        printed = capsys.readouterr().out
        with open_map(path) as terrain:
            page = quality(terrain)
        assert page["verdict"] == "poor"
        assert "may be wrong" in page["meaning"]
        for text in (terminal, printed):
            assert "Quality: poor" in text
            assert "0.11 m in each 10 m, and 0.22 m in all" in text
            assert "10 lost at 20.0 s (x 20, y 7)" in text
        info(path, as_json=True)
        facts = json.loads(capsys.readouterr().out)
        assert facts["quality"] == facts["report"]["quality"] == report_with(lost=10, sigma=0.02)["quality"]


def test_a_resumed_map_keeps_the_faults_of_its_earlier_runs(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Odometry, "report", lambda _: report_with(lost=2) | {"causes": ["imu"]})
        build(tmp_path / "m.terrain")
    report = build(tmp_path / "m.terrain", resume=True)
    assert (report["quality"]["verdict"], report["causes"]) == ("poor", ["imu"])
    assert report_with(lost=2)["quality"]["stretches"][0] in report["quality"]["stretches"]
    with open_map(tmp_path / "m.terrain") as terrain:
        assert "motion sensor" in quality(terrain)["warnings"][0]["text"]


@pytest.mark.parametrize("is_stated", [True, False])
def test_the_panel_gives_the_distance_from_gnss_and_only_a_datum_that_the_fixes_state(tmp_path, is_stated):
    drive = Drive(Scenario(legs=(Leg(8, 6),), rate=2, size=100, gnss=Gnss(wander=0.3)))
    inputs = dataclasses.replace(drive.inputs, gnss="/fix")
    pipeline = Pipeline(SETTINGS.updated({"topics.gnss": "/fix"}), inputs, tmp_path / "m.terrain")
    pipeline.has_unknown_datum = not is_stated
    for raw in drive:
        pipeline.feed(raw)
    pipeline.close()
    with open_map(tmp_path / "m.terrain") as terrain:
        cutout = Cutout.of(terrain)
        coverage = gather(cutout, terrain.vehicle, True, lambda _: None).coverage
        sections = site_figures(terrain, coverage, DrivenPath.of(cutout))
    rows = dict(row for section in sections for row in section["rows"])
    assert ("ellipsoid" in rows["Heights"]) == is_stated
    assert re.fullmatch(r"typically \d+ cm, and 95% within \d+ cm", rows["Track from GNSS"])


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("fixtures/**/*.terrain")), ids=lambda p: p.name)
def test_the_map_of_an_earlier_release_claims_no_estimate(path, tmp_path):
    copy = tmp_path / path.name
    copy.write_bytes(path.read_bytes())
    with open_map(copy) as terrain:
        page = quality(terrain)
    assert "did not estimate" in page["meaning"] or page["verdict"] != "good"


def test_the_worst_of_several_recordings_wins_even_if_all_its_frames_were_tracked():
    good = report_with()
    fair = report_with(lost=2)
    assert worst_verdict([good, fair, None])["quality"] == fair["quality"]
    assert worst_verdict([good, None])["quality"]["verdict"] == "unknown"
    assert worst_verdict([good, report_with(sigma=0.002)])["quality"]["error_m"]["total"] == 0.022
    assert worst_verdict([fair, report_with(sigma=0.002)])["quality"]["error_m"]["total"] == 0.022
    assert (
        worst_verdict([good | {"causes": ["imu"]}, fair, fair])["quality"]["stretches"] == fair["quality"]["stretches"]
    )
    worst = worst_verdict([fair, good | {"causes": ["imu"]}, good | {"causes": ["clocks"]}])
    assert (worst["quality"]["verdict"], worst["causes"]) == ("poor", ["imu", "clocks"])
    assert describe_verdict(worst).endswith("Causes: imu, clocks.")


@pytest.mark.parametrize("lost", [0, 10])
def test_diagnostics_warn_of_a_poor_verdict_with_no_recent_trouble(lost):
    diagnostics = pytest.importorskip("terrain_recon.ros.diagnostics")
    health = diagnostics.Health()
    health.update(40, report_with(lost), "")
    status = health.status("mapper", "", DRIVE.inputs, 0.0)
    values = {pair.key: pair.value for pair in status.values}
    assert (status.level, values["quality.verdict"]) == ((status.WARN, "poor") if lost else (status.OK, "good"))
    assert values["quality.error_m.total"] == "0.011"
    assert ("10 lost at 20.0 s (x 20, y 7)" in status.message) == bool(lost)


@pytest.mark.parametrize(("sign", "causes"), [(1, []), (-1, ["imu"])])
def test_info_names_an_imu_that_turns_the_wrong_way(sign, causes, tmp_path, capsys):
    def spoilt(raw):
        reading = decode(raw)
        rates = sign * reading.angular_velocity
        return encode(IMU_TOPIC, dataclasses.replace(reading, angular_velocity=rates))

    write_ros2(tmp_path / "bag", [spoilt(raw) if raw.topic == IMU_TOPIC else raw for raw in DRIVE])
    info(tmp_path / "bag", as_json=True)
    assert json.loads(capsys.readouterr().out)["causes"] == causes
