"""Refuses, before any frame, settings that would take too much memory."""

from terrain_recon.config.settings import Settings
from terrain_recon.errors import SettingsError
from terrain_recon.map.cells import MAX_REACH_CELLS
from terrain_recon.messages.inputs import Inputs


def check_ranges(settings: Settings, inputs: Inputs) -> None:
    ranges = (
        (inputs.clouds or inputs.scans, settings.laser.max_range, "laser.max_range"),
        (inputs.depths, settings.depth.max_range, "depth.max_range"),
        (inputs.stereo, settings.stereo.max_range, "stereo.max_range"),
    )
    size = settings.resolution
    for used, reach, key in ranges:
        if used and reach / size > MAX_REACH_CELLS:
            raise SettingsError(
                f"A resolution of {size:g} m out to {reach:g} m needs too much memory: the limit is {MAX_REACH_CELLS} "
                f"cells of range. Raise resolution, or lower {key} to {size * MAX_REACH_CELLS:g} m."
            )
