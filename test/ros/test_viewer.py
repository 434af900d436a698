"""What a viewer as slow as RViz under software GL gets."""

import numpy as np
from ros_rig import wait_for

from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario


def test_a_viewer_that_takes_five_messages_a_second_loses_none_of_a_fast_drive(rig):
    drive = list(Drive(Scenario("street", "lidar", (Leg(6, 12),), points=8000, camera=False)))
    rig.start("terrain_mapper").wait_for_log("Ready")
    (slow, sent), quick = rig.watch_slowly(0.2), rig.watch()
    rig.advertise(drive)
    rig.wait_for_subscribers()
    rig.play(drive)

    def farthest(screen):
        return max(((shown.position + shown.points)[:, 0].max() for shown in screen.markers.values()), default=0)

    wait_for(lambda: farthest(slow) > 70)
    wait_for(lambda: any(namespace == "structure" for namespace, _ in slow.markers) and len(sent) > 3)
    wait_for(lambda: slow.bytes == quick.bytes)
    assert np.diff(sent)[1:].min() > 0.2e9  # the first clears the screen
