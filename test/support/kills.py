"""Kills commands and the live node at random moments, and checks what they leave.

Each run is a fork of this process, which has the kernels loaded. Run it as a script: it must have no other threads.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from pathlib import Path

from terrain_recon import open_map
from terrain_recon.cli.main import make_app
from terrain_recon.config.settings import Settings
from terrain_recon.map.trajectory import Trajectory
from terrain_recon.mapping.mapper import Mapper
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.pipeline.warm_up import warm_up_kernels
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.ros import main as nodes
from terrain_recon.ros.environment import prepare_for_ros, stay_on_this_machine
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Leg, Scenario

STREET = Scenario("street", "lidar", (Leg(4, 6),), points=4000, reach=20)
LAP = Scenario("town", "lidar", (Leg(60, 4),), loop=200, rate=2, points=5200, reach=30, errors=WHEELS)
COMMANDS = {
    "build": "build street -o run/map.terrain --overwrite",
    "closure": "build lap -o run/map.terrain --resume",
    "merge": "merge street.terrain street.terrain -o run/map.terrain --overwrite",
    "edit": "edit run/map.terrain --clear 0,-5;10,-5;10,5;0,5",
}
BEFORE_THE_CLOSURE = 46  # s into the lap
LIVE_TIME = 3.0  # s of mapping, at most
SLOW_TIME, SLOW_FRAME = 8.0, 0.3  # s; only a run that outlasts several saves shows how much a kill can lose
# The period of the saves, and whether the run is slow. With the short period, most kills come during a save.
MANNERS = ((0.05, False), (Settings().store.save_period, False), (Settings().store.save_period, True))
MAP, LOG = Path("run/map.terrain"), Path("run/fused.txt")


def command(text):
    with contextlib.redirect_stdout(sys.stderr):
        make_app()(text.split(), standalone_mode=False)


def node(name, **parameters):
    sys.argv = [name, "--ros-args", *(word for key, value in parameters.items() for word in ("-p", f"{key}:={value}"))]
    getattr(nodes, name)()


def forked(work, pause=0.0):
    """The child notes the time at which each frame is fused, and its row in the trajectory."""
    if child := os.fork():
        return child
    try:
        os.dup2(os.open("run/stderr.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
        log, append = os.open(LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND), Trajectory.append

        def noting(trajectory, *row):
            append(trajectory, *row)
            os.write(log, f"{len(trajectory)} {time.monotonic()}\n".encode())

        def slowly(*given, **named):
            time.sleep(pause)
            return integrate(*given, **named)

        integrate, Trajectory.append, Mapper.integrate = Mapper.integrate, noting, slowly
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def kill(child):
    """Returns whether it was still running. One that failed by itself raises."""
    os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code > 0:
        raise RuntimeError(Path("run/stderr.txt").read_text())
    return code < 0


def prepare(kinds):
    """Returns how long each kind takes when it is left alone."""
    record(STREET, "street")
    command("build street -o street.terrain")
    if "closure" in kinds:
        record(LAP, "lap")
        command(f"build lap -o lap.terrain --end {BEFORE_THE_CLOSURE}")
    if "live" in kinds:
        os.environ["ROS_DOMAIN_ID"] = str(200 + os.getpid() % 30)
        stay_on_this_machine()
        prepare_for_ros()
        from terrain_recon.ros.display.display import warm_up_display

        warm_up_kernels()
        warm_up_display()
    durations = {"live": LIVE_TIME}
    for kind in [kind for kind in kinds if kind in COMMANDS] * 2:  # the first round loads the kernels
        lay_out(kind)
        began = time.monotonic()
        command(COMMANDS[kind])
        durations[kind] = time.monotonic() - began
        with open_map(MAP) as terrain:
            assert kind != "closure" or terrain.reader.meta["report"]["loops"], "the lap closed no loop"
    return durations


def record(scenario, name):
    with BagWriter(Path(name)) as bag:
        for raw in Drive(scenario):
            bag.write(raw)


def lay_out(kind):
    """Every run but the live one finds a map in its place."""
    shutil.rmtree("run", ignore_errors=True)
    MAP.parent.mkdir()
    if kind != "live":
        shutil.copy("lap.terrain" if kind == "closure" else "street.terrain", MAP)


def run_and_kill(kind, delay, period, is_slow):
    """The time of the kill; None if the run had ended."""
    if kind != "live":
        option = f" --set store.save_period={period}" * COMMANDS[kind].startswith("build")
        children = [forked(lambda: command(COMMANDS[kind] + option), SLOW_FRAME * is_slow)]
    else:
        children = [
            forked(lambda: node("terrain_mapper", **{"node.output": MAP, "store.save_period": period})),
            forked(lambda: node("bag_player", bag="street", loop=True, listeners=0)),
        ]
        deadline = time.monotonic() + 300
        while not (LOG.exists() and LOG.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.02)
    time.sleep(delay)
    now, was_running = time.monotonic(), kill(children[0])
    for player in children[1:]:
        os.kill(player, signal.SIGTERM)
        os.waitpid(player, 0)
    return now if was_running else None


def saved_poses(path):
    """Raises unless every byte of the map can be read, and mapping could go on in it."""
    with open_map(path) as terrain:
        assert all(terrain.atlas.submap(number) for number in terrain.atlas.rows)
        assert terrain.atlas.rows
        poses, _ = len(terrain.reader.trajectory()), dict(terrain.atlas.records)
        assert terrain.damage_warning() is None
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    Pipeline(Settings(), None, path, resume=True).close()
    return poses


def seconds_lost(kind, killed_at):
    """Since the first frame that was fused and is not in the file."""
    is_old = kind == "build" and MAP.read_bytes() == Path("street.terrain").read_bytes()
    saved = saved_poses(MAP) * (not is_old) if MAP.exists() or kind != "live" else 0
    rows = [line.split() for line in LOG.read_text().splitlines()] if LOG.exists() else []
    return killed_at - min((float(at) for row, at in rows if int(row) > saved), default=killed_at)


def kills(counts, seed=0):
    """For each kill, its kind, the seconds lost, and what was wrong with the map, if anything."""
    dice, left = random.Random(seed), dict(counts)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        durations = prepare(list(counts))
        while any(left.values()):
            (kind,) = dice.choices(list(left), list(left.values()))
            lay_out(kind)
            period, is_slow = dice.choice(MANNERS)
            is_slow &= kind not in ("merge", "edit")
            delay = dice.uniform(0, SLOW_TIME if is_slow else durations[kind])
            if killed_at := run_and_kill(kind, delay, period, is_slow):
                left[kind] -= 1
                try:
                    yield {"kind": kind, "lost": seconds_lost(kind, killed_at), "fault": None}
                except Exception as error:
                    yield {"kind": kind, "lost": 0.0, "fault": repr(error)}


if __name__ == "__main__":
    for outcome in kills(json.loads(sys.argv[1])):
        print(json.dumps(outcome), flush=True)
