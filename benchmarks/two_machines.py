"""Runs height_mapper on a robot and terrain_mapper on a base station, over a link with loss and an outage.

The two are network namespaces made for the run, so it needs root, `ip` and `nft`.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ros_rig import Process

from benchmarks.workspace import write_bag
from terrain_recon.map.terrain_map import open_map
from terrain_recon.pipeline.report import summarize
from terrain_recon.ros.environment import config_file
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

# The outage begins after, and lasts for, these shares of the drive.
_OUTAGE_START = 0.3
_OUTAGE_LENGTH = 0.25


def run(*words: str, text: str | None = None) -> str:
    """Run a program with `text` as its input, and return its output."""
    return subprocess.run(words, input=text, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_possible() -> bool:
    """Tell whether the tools are installed, and this process may make network namespaces."""
    if os.getuid() or not all(map(shutil.which, ("ip", "nft", "unshare"))):
        return False
    return subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0


@contextlib.contextmanager
def machines() -> Iterator[tuple[str, str]]:
    """Make two network namespaces that are joined by a virtual cable, and yield their names."""
    names = (f"terrain-robot-{os.getpid()}", f"terrain-base-{os.getpid()}")
    with contextlib.ExitStack() as stack:
        for name in names:
            run("ip", "netns", "add", name)
            stack.callback(run, "ip", "netns", "delete", name)
        run("ip", "-n", names[0], "link", "add", "radio", "type", "veth", "peer", "radio", "netns", names[1])
        for number, name in enumerate(names, 1):
            commands = f"link set lo up\naddress add 10.77.0.{number}/24 dev radio\nlink set radio up\n"
            run("ip", "-n", name, "-batch", "-", text=commands + "route add 224.0.0.0/4 dev radio\n")
        yield names


def set_loss(names: tuple[str, str], percent: float) -> None:
    """Drop this share of the packets as they come in, before any fragments are put together again."""
    rule = "drop" if percent >= 100 else f"numgen random mod 1000 < {round(percent * 10)} drop"
    chain = f"chain radio {{ type filter hook ingress device radio priority 0; {rule}; }}"
    for name in names:
        run("ip", "netns", "exec", name, "nft", "-f", "-", text=f"flush ruleset\ntable netdev link {{\n{chain}\n}}\n")


def bytes_sent(name: str) -> int:
    """Return how much a namespace has sent over the link."""
    return int(json.loads(run("ip", "-n", name, "-s", "-j", "link", "show", "radio"))[0]["stats64"]["tx"]["bytes"])


def start(machine: str, node: str, profile: str, *arguments: str) -> Process:
    """Start a node in one of the namespaces, with a Fast DDS profile from config/."""
    environment = os.environ | {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
        "FASTRTPS_DEFAULT_PROFILES_FILE": str(config_file(profile)),
    }
    command = ["ip", "netns", "exec", machine, sys.executable, "-m", "terrain_recon.ros.main", node, "--ros-args"]
    return Process([*command, "--params-file", config_file("two_machines.yaml"), *arguments], environment)


def main(loss: float = 2.0, profile: str = "fastdds_lossy_link.xml", seconds: float = 40.0) -> None:
    if not is_possible():
        print("The two-machine run is skipped: it needs root, iproute2 and nftables.")
        return
    with tempfile.TemporaryDirectory() as scratch, machines() as (robot, base), contextlib.ExitStack() as running:
        output = Path(scratch) / "base.terrain"
        drive = Drive(Scenario("hills", "lidar", (Leg(seconds, 4),), camera=True))
        bag = write_bag(Path(scratch) / "drive", drive)
        set_loss((robot, base), loss)
        mapper = start(base, "terrain_mapper", profile, "-p", f"node.output:={output}")
        running.callback(mapper.stop)
        sender = start(robot, "height_mapper", profile)
        running.callback(sender.stop)
        for node in (mapper, sender):
            node.wait_for_log("Ready")
        player = start(robot, "bag_player", "fastdds.xml", "-p", f"bag:={bag}")
        running.callback(player.stop)
        mapper.wait_for_log("Using")
        before = bytes_sent(robot)
        time.sleep(_OUTAGE_START * seconds)
        rate = (bytes_sent(robot) - before) * 8 / (_OUTAGE_START * seconds) / 1e6
        set_loss((robot, base), 100)
        time.sleep(_OUTAGE_LENGTH * seconds)
        set_loss((robot, base), loss)
        player.popen.wait(400)
        time.sleep(4)
        mapper.stop()
        with open_map(output) as terrain:
            report = terrain.reader.meta["report"]
            stamps = terrain.trajectory()[:, 0]
    gaps = stamps[1:] - stamps[:-1]
    link = f"{loss:g}% packet loss each way and a {_OUTAGE_LENGTH * seconds:g} s outage"
    print(f"{len(drive.stamps)} scans at 10 Hz, {link}, with {profile}:")
    print(f"The robot sent {rate:.1f} Mbit/s before the outage.\n{summarize(report)}")
    print(f"The longest gap is {gaps.max():.1f} s; {len(gaps) - gaps.argmax()} frames were fused after it.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loss", type=float, default=2.0, help="percent of packets, each way")
    parser.add_argument("--profile", default="fastdds_lossy_link.xml", help="the nodes' Fast DDS profile in config/")
    main(**vars(parser.parse_args()))
