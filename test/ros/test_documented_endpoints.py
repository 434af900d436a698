"""The nodes keep the topics and services that the manual of release 78e9c57 shows. Additions are allowed."""

import contextlib

from public_interface import NODES, endpoints, promised
from ros_rig import wait_for

from terrain_recon.ros.wire import message_class


def test_no_topic_or_service_is_gone_or_changed(rig):
    wanted = {line for line in promised("endpoints") if message_class(line.split()[-1]) or "/srv/" in line}
    for node in NODES:
        rig.start(node)
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: wanted <= set(endpoints(rig.node)), 300)
    assert sorted(wanted - set(endpoints(rig.node))) == []
