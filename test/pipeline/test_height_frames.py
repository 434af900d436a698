"""Height and colour maps: where they land, how they pair, and which are refused."""

import dataclasses

import numpy as np
import pytest
from scenes import HEIGHT_MAPS, patchy, rolling
from simulated_accuracy import hills_with_faults

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, Picture

replace = dataclasses.replace


@pytest.mark.parametrize("encoding", ["16SC1", "mono16", "32FC1"])
def test_a_pixel_lands_where_the_interface_says(rig, encoding):
    vehicle = rig(replace(HEIGHT_MAPS, color_map=None), {"height_map.center": [2, -1]})
    units = np.full((20, 40), -0x8000, np.int16)
    units[0, 0], units[19, 30] = -150, 25
    metres = np.where(units > -999, units / 100, np.nan).astype(np.float32)
    pixels = {"16SC1": units, "mono16": units.view(np.uint16), "32FC1": metres}
    vehicle.move(10, 20, np.pi / 2)
    vehicle.show(Picture(vehicle.stamp, "base_link", pixels[encoding], encoding), None)
    vehicle.finish()
    assert vehicle.heights((10 - 0.95, 20 + 2.95), (10 + 2.05, 20 + 1.05)) == pytest.approx([-1.5, 0.25])
    assert vehicle.region(0, 10, 20, 30).measured.sum() == 2


def test_a_turned_and_tilted_frame_leaves_no_holes(rig):
    vehicle = rig(HEIGHT_MAPS)
    tilt = Transform.from_euler((0, 0, 0), 0.2, -0.15, 0.8)
    steps = (39.5 - np.arange(80)) * 0.1
    local = np.stack([*np.meshgrid(steps, steps, indexing="ij"), np.zeros((80, 80))], axis=-1)
    for _ in range(30):
        world = tilt.apply(local)
        local[..., 2] += rolling(world[..., 0], world[..., 1]) + 1 - world[..., 2]
    vehicle.move(error=tilt)
    height = Picture(vehicle.stamp, "base_link", local[..., 2].astype(np.float32), "32FC1")
    vehicle.show(height, replace(height, pixels=patchy(world[..., 0], world[..., 1]), encoding="rgb8"))
    vehicle.finish()
    region = vehicle.region(-2, -2, 2, 2)
    x, y = np.meshgrid(*region.centers())
    assert np.abs(region.height - rolling(x, y) - 1).max() < 0.005
    assert np.abs(region.color.astype(int) - patchy(x, y)).mean() < 4


@pytest.mark.parametrize("wobble, verdict", [(0.0, "good"), (0.3, "poor")])
def test_poses_that_are_left_alone_are_still_judged(rig, wobble, verdict):
    settings = {"fusion.drift_correction": False, "height_map.checks": False}
    vehicle = rig(replace(HEIGHT_MAPS, color_map=None), settings)
    for step in range(12):
        vehicle.move(0.3 * step)
        pixels = np.full((80, 80), wobble * step, np.float32)
        vehicle.show(Picture(vehicle.stamp, "base_link", pixels, "32FC1"), None)
    vehicle.finish()
    report = vehicle.pipeline.report()
    assert report["quality"]["verdict"] == verdict
    assert report["alignment_cm"] >= 100 * wobble * 0.9


def noise_like(picture):
    return replace(picture, pixels=np.random.default_rng(1).normal(0, 20, picture.pixels.shape).astype(np.int16))


FAULTS = {
    "late colour": ("stamp_mismatch", lambda h, c, old: (h, replace(c, stamp=c.stamp + SECOND // 30))),
    "early height": ("stamp_mismatch", lambda h, c, old: (replace(h, stamp=h.stamp - SECOND // 25), c)),
    "very late colour": ("stamp_mismatch", lambda h, c, old: (h, replace(c, stamp=c.stamp + SECOND // 4))),
    "no colour": ("missing_color", lambda h, c, old: (h, None)),
    "no height": ("missing_height", lambda h, c, old: (None, c)),
    "small colour": ("bad_size", lambda h, c, old: (h, replace(c, pixels=c.pixels[:40]))),
    "both small": ("bad_size", lambda h, c, old: (replace(h, pixels=h.pixels[:40]), replace(c, pixels=c.pixels[:40]))),
    "colour for height": ("bad_encoding", lambda h, c, old: (c, c)),
    "height for colour": ("bad_encoding", lambda h, c, old: (h, h)),
    "noise": ("noise", lambda h, c, old: (noise_like(h), c)),
    "last frame again": ("repeated", lambda h, c, old: [replace(p, stamp=h.stamp) for p in old[-1]]),
    "old frame again": ("repeated", lambda h, c, old: [replace(p, stamp=h.stamp) for p in old[0]]),
    "last colour again": ("color_mismatch", lambda h, c, old: (h, replace(old[-1][1], stamp=h.stamp))),
    "colour from elsewhere": ("color_mismatch", lambda h, c, old: (h, replace(c, pixels=np.roll(c.pixels, 9, 0)))),
    "heights from elsewhere": ("height_mismatch", lambda h, c, old: (replace(h, pixels=h.pixels[::-1]), c)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_frame_is_dropped_alone_and_explained(rig, fault):
    reason, spoil = FAULTS[fault]
    vehicle, old = rig(HEIGHT_MAPS), []
    for step in range(20):
        pair = vehicle.height_pair(0.3 * step)
        sent = spoil(*pair, old) if step == 10 else pair
        if step % 2:  # the two come in either order
            vehicle.show(None, sent[1])
            vehicle.show(sent[0], None)
        else:
            vehicle.show(*sent)
        old.append(pair)
    frames = vehicle.finish()
    assert (frames["received"], frames["fused"], frames["dropped"]) == (20, 19, {reason: 1})
    assert any(text.startswith(reason) for text in vehicle.warnings)
    region = vehicle.region(0, -3, 6, 3)
    assert np.abs(region.height - rolling(*np.meshgrid(*region.centers()))).max() < 0.02


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("fault", ["both small", "noise", "colour from elsewhere", "heights from elsewhere"])
def test_a_fault_in_the_first_frames_does_not_set_the_standard(rig, fault, index):
    vehicle = rig(HEIGHT_MAPS)
    for step in range(20):
        pair = vehicle.height_pair(0.3 * step)
        vehicle.show(*(FAULTS[fault][1](*pair, None) if step == index else pair))
    assert vehicle.finish()["dropped"] == {FAULTS[fault][0]: 1}
    region = vehicle.region(-3, -3, 6, 3)
    assert np.abs(region.height - rolling(*np.meshgrid(*region.centers()))).max() < 0.02


def test_neighbouring_frames_that_each_lack_a_half_count_as_two(rig):
    vehicle = rig(HEIGHT_MAPS)
    for step in range(10):
        height, color = vehicle.height_pair(0.3 * step)
        vehicle.show(None if step == 5 else height, None if step == 6 else color)
    assert vehicle.finish()["dropped"] == {"missing_height": 1, "missing_color": 1}


@pytest.mark.parametrize("keep, fused", [(False, 5), (True, 100)])
def test_heights_are_kept_on_request_when_the_colour_stream_dies(rig, keep, fused):
    vehicle = rig(HEIGHT_MAPS, {"height_map.keep_unpaired": keep})
    for step in range(100):
        height, color = vehicle.height_pair(0.3 * step)
        vehicle.show(height, color if step < 5 else None)
    assert vehicle.pipeline.report()["frames"]["received"] > 85, "unpaired frames must not pile up"
    assert vehicle.finish()["fused"] == fused


def test_featureless_ground_may_repeat(rig):
    vehicle = rig(HEIGHT_MAPS)
    for step in range(20):
        flat = {"ground": lambda x, y: 0 * x, "paint": lambda x, y: np.full((*x.shape, 3), 90, np.uint8), "noise": 0}
        vehicle.show(*vehicle.height_pair(0.3 * step, **flat))
    assert vehicle.finish()["fused"] == 20


@pytest.mark.parametrize("novel_frames, most_dropped", [(0, 0), (5, 4)])
def test_an_even_road_may_repeat_under_jittering_poses(rig, novel_frames, most_dropped):
    vehicle, random = rig(HEIGHT_MAPS), np.random.default_rng(2)
    kerb = {"ground": lambda x, y: 0.15 * (y > 2), "paint": lambda x, y: patchy(0 * x, y), "noise": 0}
    road = vehicle.height_pair(**kerb)
    for step in range(1, 30):
        jitter = Transform.from_euler(random.normal(0, 0.01, 3), *random.normal(0, 0.001, 3))
        vehicle.move(0.3 * step, error=jitter)
        height, color = (replace(picture, stamp=vehicle.stamp, pixels=picture.pixels.copy()) for picture in road)
        height.pixels[0, 0] += max(novel_frames - step, 0)
        vehicle.show(height, color)
    assert vehicle.finish()["fused"] >= 29 - most_dropped


@pytest.mark.parametrize("ground", [rolling, lambda x, y: 0 * x])
def test_a_frozen_source_stays_out(rig, ground):
    vehicle = rig(HEIGHT_MAPS)
    pairs = []
    for step in range(22):
        pairs.append(vehicle.height_pair(0.3 * step, ground=ground, noise=0.01))
        vehicle.show(*(replace(picture, stamp=vehicle.stamp) for picture in pairs[min(step, 9)]))
    assert vehicle.finish()["dropped"] == {"repeated": 12}


def plain_with_rock(x, y):
    return 0.4 * ((np.abs(x - 5) < 0.25) & (np.abs(y - 2) < 0.25))


def drive_that_turns_flat(rig, ground, noise_after, flat_steps):
    vehicle = rig(replace(HEIGHT_MAPS, color_map=None))
    for step in range(50):
        flat = {"ground": lambda x, y: 0 * x, "noise": noise_after}
        seen = flat if step in flat_steps else {"ground": ground, "noise": 0.008}
        vehicle.show(vehicle.height_pair(0.15 * step, **seen)[0], None)
    vehicle.finish()
    return vehicle, vehicle.pipeline.report()


@pytest.mark.parametrize("ground, noise_after", [(plain_with_rock, 0), (rolling, 0), (rolling, 0.008)])
def test_a_source_that_cannot_really_be_flat_erases_nothing(rig, ground, noise_after):
    vehicle, report = drive_that_turns_flat(rig, ground, noise_after, range(25, 50))
    assert vehicle.heights((5.05, 2.05)) == pytest.approx(ground(5.05, 2.05), abs=0.02)
    assert report["frames"]["dropped"] == {"flat": 25}
    assert (report["causes"], report["quality"]["verdict"]) == (["flat"], "poor")


def test_the_loss_of_all_relief_is_reported_where_it_might_be_real(rig):
    vehicle, report = drive_that_turns_flat(rig, plain_with_rock, 0.008, range(25, 50))
    assert (report["causes"], report["quality"]["verdict"]) == (["flat"], "poor")
    assert any("turned flat" in text for text in vehicle.warnings)


@pytest.mark.parametrize("noise_after", [0, 0.008])
def test_a_few_flat_frames_are_dropped_and_do_no_harm(rig, noise_after):
    vehicle, report = drive_that_turns_flat(rig, plain_with_rock, noise_after, range(25, 28))
    assert vehicle.heights((5.05, 2.05)) == pytest.approx(0.4, abs=0.02)
    assert (report["frames"]["dropped"], report["causes"]) == ({"flat": 3}, [])


def test_a_rock_that_is_left_behind_on_a_plain_costs_no_frame(rig):
    vehicle = rig(replace(HEIGHT_MAPS, color_map=None))
    for step in range(70):
        vehicle.show(vehicle.height_pair(0.3 * step, ground=plain_with_rock, size=300, noise=0.008)[0], None)
    assert vehicle.finish()["fused"] == 70


def gently_tinted(x, y):
    return (128 + 80 * np.stack([np.sin(x / 6), np.cos(y / 5), np.sin((x + y) / 9)], axis=-1)).astype(np.uint8)


@pytest.mark.parametrize(
    "reason, misplaced",
    [
        ("color_mismatch", {"paint": lambda x, y: gently_tinted(x + 0.6, y)}),
        ("height_mismatch", {"ground": lambda x, y: rolling(x + 0.3, y)}),
    ],
)
def test_an_image_from_close_by_is_dropped(rig, reason, misplaced):
    vehicle = rig(HEIGHT_MAPS)
    for step in range(20):
        vehicle.show(*vehicle.height_pair(0.3 * step, **{"paint": gently_tinted} | (misplaced if step == 12 else {})))
    assert vehicle.finish()["dropped"] == {reason: 1}


def test_a_bright_car_that_passes_costs_no_frame(rig):
    vehicle = rig(HEIGHT_MAPS)
    for step in range(30):

        def on_car(x, y, front=step - 16):
            return (abs(x - front) < 2) & (abs(y - 2) < 0.9)

        def paint(x, y):
            return np.where(on_car(x, y)[..., None], np.uint8([250, 0, 0]), gently_tinted(x, y))

        vehicle.show(*vehicle.height_pair(0.2 * step, ground=lambda x, y: 1.5 * on_car(x, y), paint=paint))
    assert vehicle.finish()["fused"] == 30


def test_a_change_in_the_light_costs_no_frame(rig):
    vehicle = rig(HEIGHT_MAPS)
    for step in range(40):
        vehicle.show(
            *vehicle.height_pair(min(step, 10) * 0.3, paint=lambda x, y, s=step: patchy(x, y) // (1 + (s > 15)))
        )
    assert vehicle.finish()["fused"] == 40
    region = vehicle.region(3, -2, 6, 2)
    assert np.abs(region.color.astype(int) - patchy(*np.meshgrid(*region.centers())) // 2).mean() < 3


def test_a_wholly_changed_world_gets_in(rig):
    vehicle = rig(HEIGHT_MAPS)
    for _ in range(20):
        vehicle.show(*vehicle.height_pair())
    for _ in range(25):
        vehicle.show(*vehicle.height_pair(ground=lambda x, y: rolling(y, x) + 0.6, paint=lambda x, y: patchy(y, x)))
    assert vehicle.finish()["fused"] >= 37
    region = vehicle.region(-3, -3, 3, 3)
    x, y = np.meshgrid(*region.centers())
    assert np.mean(np.abs(region.height - rolling(y, x) - 0.6) < 0.08) > 0.97


def test_a_simulated_drive_with_bias_and_faults_meets_its_targets():
    figures = hills_with_faults(seed=3, seconds=30)
    assert figures["faulty frames dropped, %"] == 100
    assert figures["good frames fused, %"] >= 99
    assert figures["frames miscounted"] == 0
    assert figures["covered, %"] >= 95
    assert figures["RMS, cm"] <= 2
    assert figures["p99.9, cm"] <= 15
    assert figures["colour error, of 255"] <= 3
