"""What a process sets up before it starts ROS. It imports neither ROS nor anything that pip installs."""

import atexit
import importlib.util
import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from terrain_recon.errors import TerrainError
from terrain_recon.runtime.process import tune_process

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")


def config_file(name: str) -> Path:
    """Return the path of a file of config/, in a checkout or wherever the package is installed."""
    parents = Path(__file__).parents
    for folder in (parents[2] / "config", *(parent / "share/terrain_recon/config" for parent in parents)):
        if (folder / name).is_file():
            return folder / name
    raise TerrainError(f"The package's config/{name} is missing; install terrain_recon again.")


def parameter_file(values: Mapping[str, Any]) -> Path:
    """Write a ROS parameter file that lasts as long as this process.

    Every value is written as text, which the nodes parse more leniently than ROS.
    """
    texts = {key: [*map(str, value)] or "" if isinstance(value, list) else str(value) for key, value in values.items()}
    document = {"/**": {"ros__parameters": {"node.file": ""} | texts}}  # ROS refuses an empty file.
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="terrain_recon-", suffix=".yaml", delete=False
    ) as file:
        json.dump(document, file, ensure_ascii=False, indent=2)  # JSON is YAML.
    path = Path(file.name)
    atexit.register(path.unlink, missing_ok=True)
    return path


def stay_on_this_machine() -> str:
    """Keep DDS on localhost, so that a recording's /tf and /clock do not reach robots nearby.

    Return a warning if the middleware has a configuration of its own that overrules this.
    """
    for variable in ("ROS_LOCALHOST_ONLY", "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(variable, None)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":  # it knows no range, and the later ones deprecate this
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    middleware = os.environ.get("RMW_IMPLEMENTATION", "")
    if "zenoh" in middleware:
        cause = "Zenoh goes as far as its router does"
    elif "cyclone" in middleware and os.environ.get("CYCLONEDDS_URI"):
        cause = "CYCLONEDDS_URI may name other interfaces and peers"
    else:
        return ""
    return f"These topics may reach robots on the network, as {cause}. Unset RMW_IMPLEMENTATION to keep them here."


def prepare_for_ros() -> None:
    if importlib.util.find_spec("rclpy") is None:
        raise TerrainError(
            "This needs ROS 2: source its setup.bash, or install terrain_recon with its `ros` extra. "
            "`terrain-recon build` maps a recording without ROS."
        )
    if not any(os.environ.get(variable) for variable in _PROFILE_VARIABLES):
        is_fast_dds_3 = os.environ.get("ROS_DISTRO", "") >= "kilted"  # the names are in alphabetical order
        os.environ[_PROFILE_VARIABLES[is_fast_dds_3]] = str(config_file("fastdds.xml"))
    tune_process()


def stop_on_signals(is_starting: Callable[[], bool] = lambda: False) -> threading.Event:
    """Return an event that SIGINT, SIGTERM or SIGHUP sets. Repeats change nothing, so that the map is always saved.

    While `is_starting`, there is nothing to save and compiling may take long, so the process exits at once.
    """
    stop = threading.Event()

    def handle(*_: object) -> None:
        is_first = not stop.is_set()
        stop.set()
        if is_first and is_starting():
            sys.exit(0)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, handle)
    return stop
