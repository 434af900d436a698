"""Spoils height maps and their colour maps in the ways in which real ones go wrong."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import encode, make_header
from terrain_recon.messages.types import SECOND, Picture, RawMessage
from terrain_recon.simulation.instruments import NO_DATA
from terrain_recon.simulation.scenario import Scenario

HEIGHT_TOPIC = "/height_map"
COLOR_TOPIC = "/color_map"

_GOOD_START = 5  # frames
_AGE = 8  # frames by which a repeated or misplaced image is old
_MISTIMING = 0.4  # of a frame
_MIN_TRAVEL = 1.0  # m; an old frame from the same place is no fault


def plan_faults(scenario: Scenario, places: NDArray[np.complex128]) -> dict[int, str]:
    """Choose the faulty frames, given each frame's place as x + iy, and return their kinds by index.

    The kinds take turns.
    """
    random = np.random.default_rng([scenario.seed, 4])
    free = (_GOOD_START + random.permutation(max(len(places) - _GOOD_START, 0))).tolist()
    plan = {}
    for kind in itertools.islice(itertools.cycle(scenario.fault_kinds), round(scenario.faults * len(places))):
        for index in free:
            moved = index >= _AGE and abs(places[index] - places[index - _AGE]) > _MIN_TRAVEL
            if moved or kind not in ("repeated", "wrong_color"):
                plan[index] = kind
                free.remove(index)
                break
    return dict(sorted(plan.items()))


def frame_messages(
    index: int, kind: str | None, pair_at: Callable[[int], tuple[Picture, Picture]], rate: float, seed: int
) -> list[RawMessage]:
    """Return one frame's messages, with its fault if it has one.

    `pair_at` gives any frame's good height map and colour map.
    """
    height, color = pair_at(index)
    random = np.random.default_rng([seed, 5, index])
    stamp = height.stamp
    spoiled = int(random.integers(2))  # 0 for the height map and 1 for the colour map, where the kind allows either
    pair: list[Picture | RawMessage | None] = [height, color]
    victim = (height, color)[spoiled]
    if kind in ("early", "late"):
        shift = round(_MISTIMING * SECOND / rate) * (1 if kind == "late" else -1)
        pair[spoiled] = dataclasses.replace(victim, stamp=stamp + shift)
    elif kind == "missing_height":
        pair[0] = None
    elif kind == "missing_color":
        pair[1] = None
    elif kind == "wrong_size":
        pair[spoiled] = dataclasses.replace(victim, pixels=victim.pixels[::2, ::2])
    elif kind == "wrong_encoding":
        pair[0] = dataclasses.replace(height, pixels=color.pixels[..., 1], encoding="mono8")
    elif kind == "short_buffer":
        pair[spoiled] = _cut_short((HEIGHT_TOPIC, COLOR_TOPIC)[spoiled], victim)
    elif kind == "noise":
        noise = random.normal(0, random.uniform(50, 300), height.pixels.shape).astype(np.int16)
        pair[0] = dataclasses.replace(height, pixels=np.where(height.pixels == NO_DATA, height.pixels, noise))
    elif kind == "repeated":
        pair = [dataclasses.replace(old, stamp=stamp) for old in pair_at(index - _AGE)]
    elif kind == "wrong_color":
        pair[1] = dataclasses.replace(pair_at(index - _AGE)[1], stamp=stamp)
    parts = zip((HEIGHT_TOPIC, COLOR_TOPIC), pair, strict=True)
    messages = [encode(topic, part) if isinstance(part, Picture) else part for topic, part in parts if part]
    return sorted(messages[:: random.choice((1, -1))], key=lambda raw: raw.received)


def _cut_short(topic: str, picture: Picture) -> RawMessage:
    """Serialise an image with only half of its data."""
    data = np.frombuffer(picture.pixels.tobytes(), np.uint8)
    rows, columns = picture.pixels.shape[:2]
    fields = (rows, columns, picture.encoding, 0, len(data) // rows, data[: len(data) // 2])
    image = ros_types.new(ros_types.IMAGE, make_header(picture.stamp, picture.frame), *fields)
    return ros_types.serialize(topic, image, picture.stamp)
