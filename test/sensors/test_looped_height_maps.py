from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, NavigationErrors, Scenario


def test_the_second_lap_of_a_looped_bag_is_not_taken_for_repeats():
    drive = Drive(Scenario(legs=(Leg(2, 0), Leg(5, 6)), size=100, sight=5, errors=NavigationErrors(bias=4, wander=3)))
    messages, pipeline = list(drive), Pipeline(Settings(), drive.inputs, warn=lambda text: None)
    for raw in messages * 2:
        pipeline.feed(raw)
    pipeline.close()
    frames = pipeline.report()["frames"]
    assert "repeated" not in frames["dropped"]
    assert frames["fused"] > 0.95 * 2 * len(drive.stamps)
