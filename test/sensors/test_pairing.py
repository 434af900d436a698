"""An image with a wrong stamp costs its own frame and no other, in any order of arrival."""

import pytest

from terrain_recon.messages.types import SECOND
from terrain_recon.sensors.frames import Drop
from terrain_recon.sensors.pairing import Half, Pairer

PERIOD = SECOND // 10
FAULTY = 6


def pair_up(stream: int, error: float | None, lead: float) -> list[tuple[str | None, str | None, bool]]:
    """The faulty image is stamped `error` frames off, or lost. The second stream arrives `lead` frames early."""
    pairer, frames = Pairer(0.01), []
    for _, source, index in sorted((index - lead * side, side, index) for index in range(14) for side in (0, 1)):
        shift = error if (source, index) == (stream, FAULTY) else 0
        if shift is not None:
            frames += pairer.add(source, Half(round((100 + index + shift) * PERIOD), Drop(str(index), "")))
    frames += pairer.flush()
    return [(f.first and f.first.content.reason, f.second and f.second.content.reason, f.mistimed) for f in frames]


@pytest.mark.parametrize("lead", [-0.4, 0.4])
@pytest.mark.parametrize("error", [-50, -2, -1, -0.3, 0.3, 1, 2, 3, 50])
@pytest.mark.parametrize("stream", [0, 1])
def test_a_mistimed_image_spoils_one_frame(stream, error, lead):
    assert pair_up(stream, error, lead) == [(str(index), str(index), index == FAULTY) for index in range(14)]


@pytest.mark.parametrize("lead", [-2.5, -0.4, 0.4, 2.5])
@pytest.mark.parametrize("stream", [0, 1])
def test_a_lost_image_spoils_one_frame(stream, lead):
    expected = [(str(index), str(index), False) for index in range(14)]
    expected[FAULTY] = (str(FAULTY), None, False) if stream else (None, str(FAULTY), False)
    assert pair_up(stream, None, lead) == expected
