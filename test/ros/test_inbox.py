import struct

import pytest

from terrain_recon.messages.ros_types import IMAGE
from terrain_recon.messages.types import RawMessage
from terrain_recon.ros.inputs.inbox import Inbox


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def message(topic, second, size=100):
    return RawMessage(topic, IMAGE, struct.pack("<4siI", b"\0\1\0\0", second, 0).ljust(size), second)


def run(cost, seconds=20, topics=("height", "color")):
    """Pairs at 20 Hz, each image taking `cost(time)` to use. Returns what was used, when, and the inbox."""
    clock, used, busy_until = Clock(), [], 0.0
    inbox = Inbox(100, 0.5, clock)
    inbox.open(topics)
    for tick in range(seconds * 200):
        clock.now = tick / 200
        if tick % 10 == 0:
            for topic in topics:
                inbox.put(message(topic, tick // 10), expendable=True)
        if clock.now >= busy_until and (raw := inbox.take(0)):
            used.append((raw.topic, raw.received, clock.now - raw.received / 20))
            busy_until = clock.now + cost(clock.now)
    return used, inbox


def test_under_lasting_overload_whole_frames_give_way_evenly_and_the_delay_is_bounded():
    used, inbox = run(lambda now: 0.06)
    heights, colors = ([frame for topic, frame, _ in used if topic == name] for name in ("height", "color"))
    assert heights[: len(colors)] == colors
    assert max(delay for *_, delay in used) < 1.0
    assert max(b - a for a, b in zip(heights[-100:], heights[-99:], strict=False)) <= 3
    assert len(used) + len(inbox) + sum(inbox.take_shed().values()) == 2 * 400


@pytest.mark.parametrize("cost", [0.004, 0.019])
def test_the_backlog_of_one_stall_is_worked_off_with_no_loss(cost):
    used, inbox = run(lambda now: 2.0 if 5 <= now < 5.004 else cost)
    assert len(used) == 800
    assert max(delay for *_, delay in used) > 1.9
    assert not inbox.take_shed()


def test_memory_is_bounded_before_the_inputs_are_known_and_poses_are_kept():
    inbox = Inbox(1, 0.5)
    for second in range(50):
        inbox.put(message("pose", second))
        inbox.put(message("cloud", second, size=300_000), expendable=True)
    assert inbox.take(0) is None
    inbox.open(("pose", "cloud"))
    kept = list(iter(lambda: inbox.take(0), None))
    assert [raw.received for raw in kept if raw.topic == "cloud"] == [47, 48, 49]
    assert len(kept) == 53
    assert inbox.take_shed() == {"cloud": 47}
