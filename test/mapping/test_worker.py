"""Fusion on a second core."""

import threading

import pytest

from terrain_recon.config.settings import Settings
from terrain_recon.mapping.worker import Worker
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Leg, Scenario


@pytest.mark.parametrize("sensor", ["lidar", "height_map"])
def test_two_cores_give_the_map_that_one_does(sensor, tmp_path):
    drive = Drive(Scenario("street", sensor, (Leg(3, 8),), errors=WHEELS, points=6000, reach=20))
    messages, maps = list(drive), []
    for threaded in (False, True):
        settings = Settings().updated({"store.save_period": 0.05})
        pipeline = Pipeline(settings, drive.inputs, tmp_path / f"{threaded}.terrain", threaded=threaded)
        for message in messages:
            pipeline.feed(message)
        pipeline.finish()
        tiles = {key: pipeline.graph.read(key) for key in pipeline.graph.keys()}  # noqa: SIM118
        maps.append(
            {key: (tile.cells.tobytes(), tile.structure[["x", "y", "z"]].tolist()) for key, tile in tiles.items()}
        )
        pipeline.close()
    assert len(maps[0]) > 10
    assert maps[0] == maps[1]


def test_what_a_job_raises_reaches_the_caller():
    worker = Worker(threaded=True, lock=threading.Lock())
    worker.run(int, "x")
    worker.settle()
    with pytest.raises(ValueError, match="invalid literal"):
        worker.wait()
