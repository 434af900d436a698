"""The command `terrain-recon simulate`."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress
from terrain_recon.cli.options import Overwrite
from terrain_recon.errors import InputError
from terrain_recon.simulation.scenario import (
    DEMO,
    FAULT_KINDS,
    LEVEL_WHEELS,
    WHEELS,
    Gnss,
    NavigationErrors,
    manoeuvres,
)

_SENSORS = ("height_map", "lidar", "none")
_ODOMETRY = {"ins": None, "wheels": WHEELS, "level": LEVEL_WHEELS}


def simulate(
    output: Annotated[Path, typer.Argument(metavar="BAG", help="A folder, or an .mcap or .db3 file.")],
    terrain: Annotated[
        str, typer.Option(metavar="hills|street|town|corridor|plain|FILE.tif", help="The terrain to drive over.")
    ] = "hills",
    sensor: Annotated[str, typer.Option(metavar="|".join(_SENSORS), help="The sensor to simulate.")] = DEMO.sensor,
    duration: Annotated[float, typer.Option(min=0.1, max=20_000, help="Length in seconds.")] = round(DEMO.duration),
    speed: Annotated[float, typer.Option(min=0, max=50, help="Cruising speed, m/s.")] = 5.0,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other hills, bends and noise.")] = DEMO.seed,
    clean: Annotated[
        bool, typer.Option("--clean", help="True poses, one speed and no faults, except as asked for below.")
    ] = False,
    bias: Annotated[float | None, typer.Option(min=-180, max=180, help="Heading bias, degrees. [demo: 4]")] = None,
    wander: Annotated[
        float | None, typer.Option(min=0, max=45, help="Compass wander at rest, degrees. [demo: 3]")
    ] = None,
    altitude_drift: Annotated[float, typer.Option(min=0, max=100, help="Amplitude of a slow altitude error, m.")] = 0.0,
    stops: Annotated[bool | None, typer.Option("--stops/--no-stops", help="Start parked and stop once.")] = None,
    reversing: Annotated[bool | None, typer.Option("--reversing/--no-reversing", help="Back up once.")] = None,
    faults: Annotated[
        float | None, typer.Option(min=0, max=1, help="Share of height-map frames that are faulty. [demo: 0.05]")
    ] = None,
    fault: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help=f"Only this kind; repeatable: {', '.join(FAULT_KINDS)}.")
    ] = None,
    points: Annotated[int, typer.Option(min=100, max=2_000_000, help="Rays in a lidar sweep.")] = DEMO.points,
    dust: Annotated[float, typer.Option(min=0, max=1, help="Share of lidar rays that give a false return.")] = 0.0,
    own_body: Annotated[bool, typer.Option("--own-body", help="Let the lidar see the vehicle's bonnet.")] = False,
    traffic: Annotated[bool, typer.Option("--traffic/--no-traffic", help="Add cars and pedestrians.")] = True,
    camera: Annotated[bool, typer.Option("--camera/--no-camera", help="Record a front camera.")] = True,
    camera_width: Annotated[
        int, typer.Option(min=32, max=1920, help="Image width in pixels. Images wider than the default come at 5 Hz.")
    ] = 320,
    odometry: Annotated[
        str, typer.Option(metavar="|".join(_ODOMETRY), help="Wheels drift and have no altitude; level has no tilt.")
    ] = "ins",
    loop: Annotated[float, typer.Option(min=80, max=100_000, help="Length of the town's road, m.")] = DEMO.loop,
    reach: Annotated[float, typer.Option(min=1, max=300, help="Range of the lidar, m.")] = DEMO.reach,
    noise: Annotated[float, typer.Option(min=0, max=100, help="Multiple of the sensor's usual noise.")] = DEMO.noise,
    beam_error: Annotated[float, typer.Option(min=0, max=5, help="Error of the beam directions, degrees.")] = 0.0,
    puddles: Annotated[float, typer.Option(min=0, max=1, help="Share of the ground that mirrors the lidar.")] = 0.0,
    intensity: Annotated[bool, typer.Option("--intensity", help="Record the lidar's intensity.")] = False,
    imu: Annotated[bool, typer.Option("--imu", help="Record an IMU.")] = False,
    gnss: Annotated[bool, typer.Option("--gnss", help="Record GNSS fixes.")] = False,
    truth: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the true poses, heights and faults here.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a bag of a simulated drive. With no options it is the demo: a biased compass, stops, reversing, faults."""
    from terrain_recon.messages.types import SECOND
    from terrain_recon.recordings.bag_writer import BagWriter
    from terrain_recon.simulation.drive import Drive
    from terrain_recon.simulation.odometry import START
    from terrain_recon.simulation.truth import write_truth

    sensor = _choice("--sensor", sensor, _SENSORS)
    kinds = tuple(_choice("--fault", kind, FAULT_KINDS) for kind in fault or FAULT_KINDS)
    numbers = duration, speed, bias, wander, altitude_drift, faults, dust, loop, reach, noise, beam_error, puddles
    if any(math.isnan(value or 0) for value in numbers):
        raise InputError("An option is NaN; give a number.")
    if (faults or fault) and sensor != "height_map":
        raise InputError("Faults are those of height and colour maps; leave them out, or use --sensor height_map.")
    wheels = _ODOMETRY[_choice("--odometry", odometry, tuple(_ODOMETRY))]
    errors = wheels or (NavigationErrors() if clean else DEMO.errors)
    scenario = dataclasses.replace(
        DEMO,
        terrain=terrain,
        sensor=sensor,
        legs=manoeuvres(duration, speed, *(not clean if wanted is None else wanted for wanted in (stops, reversing))),
        seed=seed,
        errors=dataclasses.replace(
            errors,
            bias=errors.bias if bias is None else bias,
            wander=errors.wander if wander is None else wander,
            altitude_drift=altitude_drift,
        ),
        camera=camera and sensor != "none",
        camera_width=camera_width,
        faults=(0.0 if clean and not fault else DEMO.faults) if faults is None else faults,
        fault_kinds=kinds,
        points=points,
        dust=dust,
        own_body=own_body,
        traffic=traffic,
        loop=loop,
        reach=reach,
        noise=noise,
        beam_error=beam_error,
        puddles=puddles,
        intensity=intensity,
        imu=imu,
        gnss=Gnss() if gnss else None,
    )
    with BagWriter(output, overwrite) as bag, progress("Simulating") as show:
        drive = Drive(scenario)
        for raw in drive:
            bag.write(raw)
            show(min((raw.received - START) / SECOND / duration, 1.0))
    frames = (
        "poses only" if sensor == "none" else f"{len(drive.frame_times)} frames, {len(drive.faults)} of them faulty"
    )
    print(f"Simulated {duration:g} s: {frames}; heading bias {scenario.errors.bias:g} deg\nBag: {output}")
    if truth:
        write_truth(drive, truth)
        print(f"Truth: {truth}")


def _choice(option: str, value: str, choices: tuple[str, ...]) -> str:
    if (name := value.lower().replace("-", "_")) not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")
    return name
