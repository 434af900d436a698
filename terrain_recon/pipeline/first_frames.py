"""Judges the first height maps of a run, which had no map and no habit to be judged against."""

from terrain_recon.config.settings import Settings
from terrain_recon.fusion.mapper import Mapper
from terrain_recon.map.graph import TileGraph
from terrain_recon.sensors.frames import Drop, HeightFrame, Placed

WITNESSES = 8  # frames that it takes, the judged ones included
_JUDGED = 2


def faults_among_first(frames: dict[int, Placed], settings: Settings) -> dict[int, Drop]:
    """Fusing them backwards into a scratch map puts the first ones last, where the usual checks apply."""
    first = [index for index in frames if isinstance(frames[index].frame.content, HeightFrame)][:WITNESSES]
    if len(first) < _JUDGED + 3:
        return {}
    mapper = Mapper(settings, TileGraph(settings.resolution, memory_mb=16))
    outcomes = {index: mapper.fuse(frames[index]) for index in reversed(first)}
    if any(outcomes[index] for index in first[_JUDGED:]):  # the witnesses do not agree among themselves
        return {}
    return {index: drop for index in first[:_JUDGED] if (drop := outcomes[index])}
