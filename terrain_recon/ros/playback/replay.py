"""Maps a recording through the nodes: terrain_mapper in a process of its own, and bag_player in this one."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from terrain_recon.config.player import PlayerSettings
from terrain_recon.config.settings import Settings
from terrain_recon.errors import TerrainError
from terrain_recon.recordings.playback import time_span
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.ros.environment import parameter_file, prepare_for_ros, stop_on_signals

_PR_SET_PDEATHSIG = 1


def replay_recording(
    settings: Settings, player: PlayerSettings, warn: Callable[[str], None], progress: Callable[[float], None]
) -> dict[str, Any] | None:
    """Return the mapper's report, or None if a signal ended the run. What was mapped so far is then saved."""
    stop = stop_on_signals()
    prepare_for_ros()
    from terrain_recon.ros.node import ros_context
    from terrain_recon.ros.nodes.bag_player import BagPlayer
    from terrain_recon.ros.playback import handshake

    with open_recording(Path(player.bag), warn, settings) as recording:
        select_inputs(recording.topics, settings)
        time_span(recording, player.start, player.end or None)
        # The two find only each other, whatever other players and mappers are running.
        arguments = ["--ros-args", "--log-level", "warn"]
        run = uuid.uuid4().hex[:8]
        for topic in (handshake.ANNOUNCEMENTS, handshake.TICKETS, handshake.REPLIES):
            arguments += ["-r", f"{topic}:={topic}_{run}"]
        with _mapper(settings, arguments) as mapper, ros_context(arguments):

            def watch(fraction: float) -> None:
                if mapper.poll() is not None and not stop.is_set():
                    raise TerrainError("terrain_mapper ended early, for the reason above.")
                progress(fraction)

            node = BagPlayer(player, watch)
            try:
                reports = node.play(recording, stop)
            finally:
                node.destroy_node()
        if mapper.returncode > 0:
            raise TerrainError("terrain_mapper failed as it closed the map, for the reason above.")
    return reports[0] if reports else None


@contextlib.contextmanager
def _mapper(settings: Settings, arguments: list[str]) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-m", "terrain_recon.ros.main", "terrain_mapper", *arguments]
    command += ["--params-file", str(parameter_file(settings.chosen()))]
    environment = os.environ | {"RCUTILS_CONSOLE_OUTPUT_FORMAT": "warning: {message}"}
    process = subprocess.Popen(command, stdout=sys.stderr, env=environment, preexec_fn=_end_with_parent)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def _end_with_parent() -> None:
    """Have the kernel stop this process when its parent dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
