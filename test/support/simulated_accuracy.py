"""Maps of simulated drives, measured against their truth."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import Region, heights_at, read_region
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.sensors.height_maps.layout import NO_DATA
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, NavigationErrors, Scenario, manoeuvres


def map_messages(
    messages: Iterable[RawMessage], inputs: Inputs, settings: Mapping[str, Any] | None = None
) -> tuple[Pipeline, Region]:
    """The closed pipeline, and its whole map."""
    pipeline = Pipeline(Settings().updated(settings or {}), inputs, warn=lambda text: None)
    for raw in messages:
        pipeline.feed(raw)
    pipeline.finish()
    region = read_region(pipeline.graph, *cell_span(pipeline.graph.bounds(), pipeline.graph.resolution))
    pipeline.close()
    return pipeline, region


def errors_of(region: Region, drive: Drive) -> tuple[NDArray, NDArray, NDArray]:
    """x, y and the height error of each measured cell."""
    x, y = (axis[region.measured] for axis in np.meshgrid(*region.centers()))
    return x, y, region.height[region.measured] - drive.world.height(x, y)


def hills_with_faults(seed: int = 0, seconds: float = 60.0, **changes: Any) -> dict[str, float]:
    """Height maps over hills, with a 4 degree bias, stops, reversing and 5% faulty frames."""
    errors = NavigationErrors(bias=4.0, wander=3.0, heading_noise=0.03, position_noise=0.005)
    drive = Drive(Scenario(legs=manoeuvres(seconds, 5.0), errors=errors, faults=0.05, seed=seed, **changes))
    pipeline, region = map_messages(drive, drive.inputs)
    fused = np.isin(drive.stamps, [pose.stamp for pose in pipeline.trajectory])
    faulty = np.isin(np.arange(len(fused)), list(drive.faults))
    x, y, error = errors_of(region, drive)
    return {
        "faulty frames dropped, %": 100 * np.mean(~fused[faulty]),
        "good frames fused, %": 100 * np.mean(fused[~faulty]),
        "frames miscounted": pipeline.report()["frames"]["received"] - len(fused),
        "covered, %": 100 * np.isfinite(heights_at(pipeline.graph, _seen_points(drive))).mean(),
        "RMS, cm": 100 * np.sqrt(np.mean(error**2)),
        "p99.9, cm": 100 * np.percentile(np.abs(error), 99.9),
        "colour error, of 255": np.abs(region.color[region.measured] - drive.world.color(x, y)).mean(),
    }


def _seen_points(drive: Drive) -> NDArray:
    """One point in each cell that some frame saw, from every tenth frame."""
    points = []
    for index in range(0, len(drive.stamps), 10):
        heights = drive.height_pair(index)[0].pixels
        rows, columns = np.nonzero(heights != NO_DATA)
        half = len(heights) / 2 - 0.5
        local = np.column_stack([(half - rows) * 0.1, (half - columns) * 0.1, heights[rows, columns] * 0.01])
        points.append(drive.pose(drive.stamps[index]).apply(local)[:, :2])
    cells = np.unique(np.floor(np.concatenate(points) / 0.1) @ np.array([1, 1j]))
    return (np.column_stack([cells.real, cells.imag]) + 0.5) * 0.1


def street(points: int = 64_000, speed: float = 5.0, settings: Mapping[str, Any] | None = None) -> dict[str, float]:
    """Lidar along 75 m of street, with traffic, dust and the vehicle's own bonnet."""
    scenario = Scenario("street", "lidar", (Leg(75 / speed, speed),), points=points, dust=0.001, own_body=True)
    drive = Drive(scenario)
    pipeline, region = map_messages(drive, drive.inputs, settings)
    x, y, error = errors_of(region, drive)
    box = drive.world.box
    end = pipeline.trajectory[-1].pose.translation[0]
    road = (y > -2.0) & (y < 5.6) & (x > 0) & (x < end - 13)  # the following car is still there at the end

    def ground(where: NDArray) -> float:
        return 100 * np.mean(np.abs(error[where & road]) < 0.1)

    return {
        "rock's top (p90), cm": 100 * np.percentile(np.abs(error[box("rock").covers(x, y, -0.1)]), 90),
        "kerb's top (p90), cm": 100
        * np.percentile(np.abs(error[box("kerb").covers(x, y, -0.1) & (abs(x - 15) < 15)]), 90),
        "ground under the canopy, %": ground(box("canopy").covers(x, y)),
        "ground under the deck, %": ground(box("deck").covers(x, y)),
        "ground where cars led and followed, %": ground(np.abs(y) < 1.0),
        "ground where a car passed, %": ground(np.abs(y - 3.5) < 1.0),
    }


def elevation_model(path: Path, sensor: str, seconds: float = 60.0) -> dict[str, float]:
    drive = Drive(Scenario(path, sensor, (Leg(seconds, 8.0),), rate=5.0))
    _, region = map_messages(drive, drive.inputs)
    x, y, error = errors_of(region, drive)
    known = np.isfinite(error)
    x, y, error = x[known], y[known], np.abs(error[known])
    truth = drive.world.height
    slope = np.hypot(truth(x + 0.5, y) - truth(x - 0.5, y), truth(x, y + 0.5) - truth(x, y - 0.5))
    steep = slope > np.tan(np.radians(30))
    return {
        "RMS, cm": 100 * np.sqrt(np.mean(error**2)),
        "p99, cm": 100 * np.percentile(error, 99),
        "steeper than 30°, % of cells": 100 * steep.mean(),
        "RMS there, cm": 100 * np.sqrt(np.mean(error[steep] ** 2)) if steep.any() else np.nan,
    }
