"""Publishes `vehicle.footprint` on /terrain/footprint, so that Nav2 needs no second description of the vehicle."""

from geometry_msgs.msg import Point32, Polygon

from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import latched


class FootprintLayer(DisplayLayer):
    def __init__(self, node: BaseNode) -> None:
        self._publisher = PacedPublisher(node, Polygon, "terrain/footprint", latched())

    def update(self, view: DisplayView) -> None:
        footprint = view.settings.vehicle.footprint
        if self._publisher.is_due(view.now, footprint, period=0.0):
            rear, front, right, left = footprint
            corners = ((front, left), (rear, left), (rear, right), (front, right))
            self._publisher.publish(Polygon(points=[Point32(x=x, y=y) for x, y in corners]))
