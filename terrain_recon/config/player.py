"""The parameters of bag_player."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from terrain_recon.config.schema import entries, setting, with_values
from terrain_recon.config.settings import Settings
from terrain_recon.errors import SettingsError


@dataclass(frozen=True)
class PlayerSettings:
    bag: str = setting("", "The recording to play")
    rate: float = setting(1.0, "Speed, as a multiple of real time. 0 is as fast as the listeners allow", "", (0, 1e6))
    loop: bool = setting(False, "Start again at the end")
    start: float = setting(0.0, "The time in the recording at which to start", "s", (0, 1e9))
    end: float = setting(0.0, "The time at which to stop. 0 is the end of the recording", "s", (0, 1e9))
    listeners: int = setting(1, "The number of mapping nodes to wait for and keep pace with", "", (0, 16))


_OWN_KEYS = [entry.key for entry in entries(PlayerSettings())]


def mapping_settings(values: Mapping[str, Any]) -> Settings:
    """Return the mapper's settings among the player's. They say how to read a folder of scans, and a pose file."""
    return Settings().updated({key: value for key, value in values.items() if key not in _OWN_KEYS})


def player_settings(values: Mapping[str, Any]) -> PlayerSettings:
    """Check every value, and return the player's. The mapper's are allowed, as one parameter file may serve both."""
    try:
        mapping_settings(values)
    except SettingsError as error:
        raise SettingsError(f"{error} bag_player itself takes {', '.join(_OWN_KEYS)}.") from error
    settings = with_values(PlayerSettings(), values)
    if not settings.bag:
        raise SettingsError("Name the recording to play, as in `--ros-args -p bag:=drive.mcap`.")
    return settings
