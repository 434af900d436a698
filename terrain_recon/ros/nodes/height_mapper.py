"""The node that turns any sensor into vehicle-centred height and colour maps, small enough for a thin link."""

from typing import Any

from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage
from terrain_recon.pipeline.height_mapper import HeightMapper, MapPair
from terrain_recon.ros.nodes.consumer import ConsumerNode
from terrain_recon.ros.wire import message_class

_TOPICS = ("height_map", "color_map")
_TRANSPORTS = {ros_types.IMAGE: "", ros_types.COMPRESSED_IMAGE: "/compressed"}
_DEPTH = 10


class HeightMapperNode(ConsumerNode):
    def __init__(self) -> None:
        super().__init__("height_mapper")
        self._mapper = HeightMapper(self.settings, warn=self.warn)
        self._mapper.warm_up()
        self._outputs = {
            type: [self.create_publisher(message_class(type), topic + suffix, _DEPTH) for topic in _TOPICS]
            for type, suffix in _TRANSPORTS.items()
        }

    def use_inputs(self, inputs: Inputs) -> None:
        self._mapper.use_inputs(inputs)

    def feed(self, raw: RawMessage) -> None:
        self._publish(self._mapper.feed(raw))

    def skip(self, topic: str, reason: str, count: int) -> None:
        self._mapper.skip(topic, reason, count)

    def finish(self) -> None:
        self._publish(self._mapper.finish())

    def status(self) -> tuple[int, dict[str, Any], str]:
        report = self._mapper.report()
        return report["frames"]["fused"], report, self._mapper.explanation()

    def _publish(self, pairs: list[MapPair]) -> None:
        for pair in pairs:
            for type, publishers in self._outputs.items():
                for publisher, picture in zip(publishers, pair, strict=True):
                    if publisher.get_subscription_count():
                        publisher.publish(encode("", picture, type).data)
