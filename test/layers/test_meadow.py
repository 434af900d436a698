"""Passable and blocked classes change where the vehicle may drive."""

import numpy as np
import pytest

from benchmarks import meadow


@pytest.mark.parametrize("settings", [meadow.FROM_FIELD, meadow.FROM_IMAGE], ids=["field", "image"])
def test_the_costmap_leads_through_the_grass_and_round_the_rock_and_the_pond(meadow_drive, settings):
    found = meadow.judge(*meadow.live_costmap(meadow_drive, settings))
    assert found.has_way
    assert min(found.from_rock, found.from_pond) > 0.25
    assert found.open_grass > 0.95
    assert min(found.blocked_pond, found.blocked_rock) > 0.9


def test_without_such_classes_the_grass_blocks_and_the_pond_does_not(meadow_drive):
    settings = meadow.FROM_FIELD | {"layers.cover.passable": [], "layers.cover.blocked": []}
    found = meadow.judge(*meadow.live_costmap(meadow_drive, settings))
    assert not found.has_way
    assert found.blocked_pond == 0


def test_a_rock_blocks_in_grass_that_no_beam_gets_into():
    messages = meadow.Meadow(free_path=0.0).messages(start=1, end=6)
    found = meadow.judge(*meadow.live_costmap(messages, meadow.FROM_FIELD))
    assert found.blocked_rock > 0.3
    assert found.open_grass > 0.9


def test_a_ditch_and_a_steep_bank_block_though_grass_grows_on_them():
    messages = meadow.Meadow(ditch=1.0, slope=0.8).messages(start=1, end=8)
    costs, (west, south) = meadow.live_costmap(messages, meadow.FROM_FIELD)

    def across(y, to_y):
        return costs[
            round(10 * (y - south)) : round(10 * (to_y - south)), round(50 - 10 * west) : round(90 - 10 * west)
        ]

    assert np.isin(across(-3, -1.8), (-1, 100)).any(axis=0).all()
    assert (across(-4.5, -3.5) == 100).any(axis=0).all()
    assert (across(3, 4) == 100).any(axis=0).all()
    assert np.mean(np.isin(across(-1.2, 0.5), (-1, 100))) < 0.02
