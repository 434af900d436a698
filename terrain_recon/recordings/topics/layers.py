"""Finds the source of each of the user's layers among the topics."""

from collections.abc import Sequence

from terrain_recon.config.layers import LayerSettings
from terrain_recon.errors import InputError, Setting
from terrain_recon.messages import ros_types
from terrain_recon.messages.inputs import Inputs, LayerInput, TopicInfo
from terrain_recon.recordings.source import topic_name
from terrain_recon.recordings.topics.image_roles import ImageRoles, transport_rank
from terrain_recon.recordings.topics.names import base_name, best, likeness, named, only


def is_of_a_layer(topic: TopicInfo, layers: Sequence[LayerSettings]) -> bool:
    """Return whether a layer names this topic, in any of its image transports. It then plays no other role."""
    for typed in (layer.topic for layer in layers if layer.topic):
        wanted = base_name(TopicInfo(topic_name(typed), ""))
        if base_name(topic) == wanted or (not typed.startswith("/") and base_name(topic).endswith(wanted)):
            return True
    return False


def select_layers(
    topics: Sequence[TopicInfo], layers: Sequence[LayerSettings], sensors: Inputs, is_live: bool
) -> tuple[LayerInput, ...]:
    """Return the source of each layer, or raise InputError. Live, a topic that has yet to appear is no error."""
    return tuple(_source(topics, layer, sensors, is_live) for layer in layers)


def _source(topics: Sequence[TopicInfo], layer: LayerSettings, sensors: Inputs, is_live: bool) -> LayerInput:
    key = f"layers.{layer.name}"
    if bool(layer.field) == bool(layer.topic):
        raise InputError(f"The layer {layer.name} needs one source; set either {key}.field or {key}.topic.")
    if layer.field:
        if not sensors.clouds:
            raise InputError(f"{key}.field names a field of the point clouds, but none are mapped; set {key}.topic.")
        return LayerInput(layer.name, field=layer.field)
    if sensors.frame_topics == (sensors.height_map,):
        raise InputError(f"Height maps cannot hold the layer {layer.name}; map from a lidar or a camera, or omit it.")
    own = [topic for topic in topics if is_of_a_layer(topic, [layer])]
    if is_live and not any(topic.count != 0 for topic in own):
        return LayerInput(layer.name)
    types = (*ros_types.IMAGE_TYPES, *ros_types.SCALAR_FIELDS)
    if own and not any(topic.type in types for topic in own):
        cure = f"set {key}.field" if own[0].type in ros_types.CLOUD_TYPES else "name an image or a single number"
        raise InputError(f"{key}.topic is {layer.topic}, but that is a {own[0].type} topic; {cure}.")
    if not own:
        choices = ", ".join(topic.name for topic in topics if topic.type in types and topic.count != 0)
        cure = f"choose from {choices}" if choices else "it takes an image or a single number, and there is none"
        raise InputError(f"{key}.topic is {layer.topic}, but there is no such topic; {cure}.")
    own = [topic for topic in own if topic.type in types]
    exact = [topic for topic in own if topic.name == topic_name(layer.topic)]
    topic = only(exact or best(own, transport_rank), repr(layer.topic), f"{key}.topic") or own[0]
    if topic.type in ros_types.SCALAR_FIELDS:
        return LayerInput(layer.name, topic=topic.name)
    try:
        info = _camera_info(topics, topic, layer)
    except InputError:
        if not is_live:
            raise
        info = None
    return LayerInput(layer.name, topic=topic.name, info=info)


def _camera_info(topics: Sequence[TopicInfo], image: TopicInfo, layer: LayerSettings) -> str:
    """Return the image's CameraInfo topic. A network's output often has only its camera's, which is of another size."""
    key = f"layers.{layer.name}.camera_info"
    if layer.camera_info:
        return named(topics, layer.camera_info, key, [ros_types.CAMERA_INFO]).name
    infos = [topic for topic in topics if topic.type == ros_types.CAMERA_INFO and topic.count != 0]
    in_frame = [info for info in infos if image.frame and info.frame == image.frame and not info.has_baseline]
    found = ImageRoles(infos).info(image) or max(in_frame, key=lambda info: likeness(info, image), default=None)
    if found is None:
        example = Setting(key, infos[0].name if infos else "TOPIC")
        raise InputError(f"{image.name} has no CameraInfo beside it or in its frame; name one with ", example, ".")
    return found.name
