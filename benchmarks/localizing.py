"""Measures what localising costs on KITTI and in a long map, and how late the pose for control comes while mapping."""

import dataclasses
import importlib.util
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import Costs, data_option, kitti_drive, show
from benchmarks.laps import map_town
from benchmarks.scale import command_cost
from benchmarks.town import town_drive
from benchmarks.workspace import run_command, write_bag
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.decode import peek_stamp
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, RawMessage
from terrain_recon.pipeline.localization import Localization
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.simulation.robot import SimulatedRobot

_SCANS_A_SECOND = 10
_LOCALIZED_LENGTH = 400.0  # m
_SHORTEST_LOOP = 100.0  # m


def kitti_cost(drive: Path, map_file: Path, is_shown: bool) -> Costs:
    """Localise a drive in its own map. The processor time leaves out reading the files, and publishing."""
    with open_recording(drive, print) as recording:
        inputs = dataclasses.replace(select_inputs(recording.topics, Settings()), camera=None)
        messages = list(play(recording, inputs))
    localization = Localization(Settings(), map_file, is_shown=is_shown)
    localization.use_inputs(inputs)
    localization.warm_up()
    began = time.process_time()
    for raw in messages:
        localization.feed(raw)
        if is_shown:
            localization.snapshot()
    seconds = time.process_time() - began
    report = localization.report()
    localization.close()
    frames = report["frames"]["fused"]
    return {
        "% of a core": 100 * seconds / frames * _SCANS_A_SECOND,
        "% found": 100 * report["localization"]["frames"] / frames,
    }


def memory_in(map_file: Path, folder: Path, loop: float) -> Costs:
    """Localise the start of the long drive in its map, with the command. The road is `loop` metres around."""
    bag = write_bag(folder / "start", town_drive(loop, min(loop, _LOCALIZED_LENGTH)))
    return {"peak MB": command_cost("localize", map_file, bag, "-o", folder / "start.tum")[1]}


def pose_delays(seconds: float) -> Costs:
    """Map a drive with odometry at 100 Hz over DDS. Time each pose from the sending of its odometry message."""
    from nav_msgs.msg import Odometry
    from ros_rig import Rig, wait_for

    robot = SimulatedRobot(10**18, Transform.from_euler((0, -2, 0)))
    messages = []
    for step in range(1, round(100 * (seconds + 3))):
        robot.command(2.0, 0.0)
        robot.advance(robot.stamp + SECOND // 100)
        messages.append(encode("/odom", robot.odometry()))
        if step % 10 == 0:
            messages.append(dataclasses.replace(encode("/points", robot.scan()), received=robot.stamp))
    heard: dict[int | None, float] = {}

    def note(data: bytes) -> None:
        heard.setdefault(peek_stamp(RawMessage("", "nav_msgs/msg/Odometry", data, 0)), time.monotonic())

    with Rig() as rig:
        rig.start("terrain_mapper", {"mounts.lidar": [0.0, 0.0, 0.8, 0.0, 0.0, 0.0]}).wait_for_log("Ready")
        rig.node.create_subscription(Odometry, "/terrain/pose", note, 100, raw=True)
        rig.watch()
        rig.advertise(messages)
        rig.wait_for_subscribers()
        sent = [
            (raw.received, when) for raw, when in zip(messages, rig.play(messages), strict=True) if raw.topic == "/odom"
        ]
        wait_for(lambda: sent[-1][0] in heard)
    delays = [1e3 * (heard[stamp] - when) for stamp, when in sent[300:] if stamp in heard]  # after the first 3 s
    median, p99 = np.percentile(delays, (50, 99))
    return {"poses a second": 100 * len(delays) / len(sent[300:]), "median delay, ms": median, "p99 delay, ms": p99}


def main(drive: Path | None, kilometres: float = 40.0, seconds: float = 20.0) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        loop = max(500 * kilometres, _SHORTEST_LOOP)  # The drive is two laps.
        # This comes first, as a child's peak memory starts from its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(map_town, (loop, 1000 * kilometres, folder / "long.terrain"))
        show(f"In a map of {kilometres:g} km", memory_in(folder / "long.terrain", folder, loop))
        if drive:
            run_command("build", drive, "-o", folder / "kitti.terrain")
            show("KITTI, poses alone", kitti_cost(drive, folder / "kitti.terrain", is_shown=False))
            show("KITTI, with what is seen now", kitti_cost(drive, folder / "kitti.terrain", is_shown=True))
    if importlib.util.find_spec("rclpy"):
        show("The pose for control, while mapping", pose_delays(seconds))


if __name__ == "__main__":
    main(kitti_drive(data_option(__doc__)))
