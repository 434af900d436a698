"""Textures in RViz, and the size of the mesh's messages."""

import io

import numpy as np
from made_street import map_street
from PIL import Image
from rclpy.serialization import deserialize_message
from ros_rig import wait_for
from visualization_msgs.msg import MarkerArray

from terrain_recon.ros.display.cdr import Marker, marker_arrays


def test_a_loaded_map_shows_its_textures(rig, tmp_path):
    map_street(tmp_path / "a.terrain", xs=np.arange(0, 4, 0.8), has_van=False)
    mapper = rig.start("terrain_mapper", {"node.output": tmp_path / "a.terrain", "node.resume": True})
    mapper.wait_for_log("Ready")
    rig.watch()
    messages = rig.record(MarkerArray, "/terrain/textures")

    def markers():
        return [marker for message in list(messages) for marker in message.markers if marker.points]

    drawn = wait_for(lambda: [marker for marker in markers() if marker.colors], 300)[0]
    marker = next(marker for marker in markers() if marker.id == drawn.id)
    assert marker.texture_resource.startswith("embedded://")
    assert len(drawn.uv_coordinates) == len(drawn.points) == 3 * len(drawn.colors)
    assert drawn.texture_resource
    assert Image.open(io.BytesIO(bytes(marker.texture.data))).format == marker.texture.format.upper()
    assert mapper.stop() == 0
    assert "Traceback" not in mapper.log


def test_no_message_is_over_4_mb():
    markers = [Marker("a", number, points=np.zeros((3, 3)), jpeg=bytes(1_300_000)) for number in range(7)]
    messages = list(marker_arrays("map", markers))
    assert len(messages) == 3
    assert max(map(len, messages)) <= 4_000_000
    numbers = [marker.id for data in messages for marker in deserialize_message(data, MarkerArray).markers]
    assert numbers == list(range(7))
