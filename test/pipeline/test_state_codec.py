import dataclasses
import json
from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pytest
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.codec import from_json, to_json
from terrain_recon.runtime.state_codec import decode, encode


class Sighting(NamedTuple):
    stamp: int
    position: tuple[float, float]


@dataclass
class Everything:
    count: int = 0
    kind: Literal["moving", "parked"] = "moving"
    pose: Transform | None = None
    keys: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    empty: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 3)))
    by_topic: dict[str, deque[Sighting]] = field(default_factory=dict)
    by_cell: dict[tuple[int, int], bool] = field(default_factory=dict)
    hidden: set[int] = field(default_factory=set)
    cache: list[int] = field(default_factory=list, init=False)


def test_a_state_comes_back_from_the_file_with_the_same_values_and_types():
    pose = Transform.from_euler((1 / 3, 5e6, -2), 0.1, 0.2, 0.3)
    sightings = deque([Sighting(2**62 + 1, (0.1, float("inf")))], maxlen=4)
    state = Everything(np.int32(3), "parked", pose, np.array([2**60 + 1]), np.zeros((0, 3)), {"/a": sightings})
    state.by_cell[1, -2] = True
    state.hidden.add(7)
    state.cache.append(1)

    texts, arrays = to_json({"state": encode(state)})
    back = decode(Everything, from_json(json.loads(texts["state"]), arrays))

    assert (back.count, back.kind, back.by_cell, back.hidden, back.cache) == (3, "parked", {(1, -2): True}, {7}, [])
    assert np.array_equal(back.pose.rotation, pose.rotation)
    assert np.array_equal(back.pose.translation, pose.translation)
    assert (back.keys.dtype, back.keys.tolist(), back.empty.shape) == (np.int64, [2**60 + 1], (0, 3))
    assert back.by_topic == {"/a": sightings}
    assert back.by_topic["/a"].maxlen == 4
    assert back.by_topic["/a"][0].position == (0.1, float("inf"))


def test_an_encoded_state_shares_nothing_with_the_live_one():
    state = Everything(keys=np.arange(3))
    stored = encode(state)
    state.keys[:] = 9
    decode(Everything, stored).keys[:] = 8
    assert stored["keys"].tolist() == [0, 1, 2]


def test_a_new_field_takes_its_default_and_a_removed_one_is_ignored():
    back = decode(Everything, {"count": 2, "removed": 5})
    assert dataclasses.astuple(back)[:3] == (2, "moving", None)


@pytest.mark.parametrize(
    "stored", [[], {"count": "3"}, {"count": None}, {"kind": "flying"}, {"pose": {}}, {"keys": 3}, {"hidden": {}}]
)
def test_a_damaged_state_is_refused(stored):
    with pytest.raises((TypeError, ValueError)):
        decode(Everything, stored)
