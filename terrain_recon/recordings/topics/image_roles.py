"""Tells height maps, colour maps, depth images, stereo pairs and cameras apart."""

import re
from collections.abc import Sequence

from terrain_recon.messages import ros_types
from terrain_recon.messages.inputs import Inputs, TopicInfo
from terrain_recon.recordings.topics.names import base_name, best, likeness, mentions, namespace, shared_depth

_MEASURING = ("16SC1", "mono16", "16UC1", "32FC1")
# A lidar driver's panoramas, and other images that hold no heights, depths or colours.
_UNUSABLE = (
    "range",
    "signal",
    "reflec*",
    "nearir",
    "intensity",
    "noise",
    "ambient",
    "disparity",
    "confidence",
    "therm*",
)
_COLOR_WORDS = ("colo*", "rgb*", "texture*")
_INFRARED = ("infra*", "ir")
_PAIRS = (("left", "right"), ("Left", "Right"), ("infra1", "infra2"), ("cam0", "cam1"))


class ImageRoles:
    """Sorts image topics by what they show. The encoding decides where it is known, and the name where it is not."""

    def __init__(self, topics: Sequence[TopicInfo]) -> None:
        self._infos = [topic for topic in topics if topic.type == ros_types.CAMERA_INFO]
        twins: dict[str, list[TopicInfo]] = {}
        for topic in topics:
            if topic.type in ros_types.IMAGE_TYPES:
                twins.setdefault(base_name(topic), []).append(topic)
        images = [max(group, key=_twin_merit) for group in twins.values()]
        self.height_maps = [image for image in images if self._is_height_map(image)]
        rest = [image for image in images if image not in self.height_maps and not mentions(image, *_UNUSABLE)]
        self.depths = [image for image in rest if _is_depth(image)]
        self._pictures = [image for image in rest if image not in self.depths and image.encoding not in _MEASURING]
        self._calibrated = [image for image in self._pictures if self.info(image)]

    def info(self, image: TopicInfo) -> TopicInfo | None:
        """Return the image's CameraInfo topic: the one beside it by name, or else one in its frame."""
        folder = namespace(base_name(image))
        folders = (folder, base_name(image), namespace(folder) if folder.endswith("/image") else None)
        beside = [info for info in self._infos if namespace(info.name).removesuffix("/info") in folders]
        in_frame = [
            info for info in self._infos if image.frame and (info.frame, info.size) == (image.frame, image.size)
        ]
        return max(beside or in_frame, key=lambda info: (info in in_frame, likeness(info, image)), default=None)

    def for_role(self, role: str, images: list[TopicInfo]) -> list[TopicInfo]:
        """Return the likeliest of some images for a role, which is named as its setting under `topics` is."""
        fitting = {"depth": self.depths, "height_map": self.height_maps}.get(role, self._pictures)
        return best([image for image in images if image in fitting], _processing_merit)

    def color_maps(self, height_map: TopicInfo) -> list[TopicInfo]:
        """Return the likeliest colour maps of a height map. A camera's view is never one."""

        def fits(image: TopicInfo) -> bool:
            if _is_named_color_map(image):
                return True
            if self.info(image):
                return False
            if image.size and height_map.size:
                return image.size == height_map.size
            return mentions(image, *_COLOR_WORDS) and not mentions(image, "cam*")

        def merit(image: TopicInfo) -> tuple[int, bool, bool, bool]:
            named = _is_named_color_map(image), mentions(image, *_COLOR_WORDS)
            return shared_depth(image, height_map), *named, image.frame == height_map.frame

        return best([image for image in self._pictures if fits(image)], merit)

    def stereo_pairs(self) -> dict[TopicInfo, TopicInfo]:
        """Return the likeliest left images, each with its right one."""
        pairs = {left: right for left in self._calibrated if (right := self.partner(left))}
        lefts = best(list(pairs), _processing_merit)
        return {left: pairs[left] for left in lefts}

    def partner(self, image: TopicInfo, of_right: bool = False) -> TopicInfo | None:
        """Return the other image of the stereo pair whose left image this is, or with `of_right`, whose right one."""
        for sides in _PAIRS:
            this, other = reversed(sides) if of_right else sides
            # Only the last mention may differ: /front_left/left/image pairs with /front_left/right/image.
            names = {re.sub(f"(.*){this}", rf"\g<1>{other}", base_name(image)), base_name(image).replace(this, other)}
            for candidate in self._calibrated:
                if base_name(candidate) in names - {base_name(image)}:
                    return candidate
        return None

    def right_beside(self, left: TopicInfo) -> TopicInfo | None:
        """Return the image that makes a calibrated stereo pair with this one, if there is one."""
        right = self.partner(left)
        info = self.info(right) if right else None
        return right if info and info.has_baseline else None

    def cameras(self, depth: TopicInfo | None) -> list[TopicInfo]:
        """Return one image of each camera to colour points from, the best first. A tie goes to the first by name."""
        visible = [image for image in self._calibrated if not mentions(image, *_INFRARED)]
        chosen: list[TopicInfo] = []
        for image in sorted(visible, key=lambda image: _camera_merit(image, depth), reverse=True):
            if not chosen or (image.frame and not any(self._adds_nothing(image, other) for other in chosen)):
                chosen.append(image)
        return chosen

    def picture_beside(self, depth: TopicInfo) -> TopicInfo | None:
        """Return the image in which to track a depth camera's motion.

        An infrared one is the last resort, since the dots of a projector move along with the camera.
        """
        candidates = self.cameras(depth) or self._calibrated
        return max(candidates, key=lambda image: shared_depth(image, depth), default=None)

    def _adds_nothing(self, image: TopicInfo, chosen: TopicInfo) -> bool:
        """Return whether an image shows the view of one that was chosen, or is grey where that is in colour."""
        info = self.info(image)
        is_partner = info and info.has_baseline and self.partner(image, of_right=True)
        is_duller = image.encoding == "mono8" and chosen.encoding != "mono8"
        return bool(image.frame == chosen.frame or info == self.info(chosen) or is_partner or is_duller)

    def _is_height_map(self, image: TopicInfo) -> bool:
        if image.encoding is not None and image.encoding not in _MEASURING:
            return False
        if is_named_height_map(image):
            return image.encoding is not None or not mentions(image, *_COLOR_WORDS)
        if mentions(image, "depth", *_UNUSABLE):
            return False
        return image.encoding == "16SC1" or (image.encoding in ("mono16", "32FC1") and not self.info(image))


def front_camera(topics: Sequence[TopicInfo], inputs: Inputs) -> str | None:
    """Return the image to show beside the terrain. It needs no calibration."""
    if camera := inputs.camera or (inputs.stereo[0] if inputs.stereo else None):
        return camera.image
    pictures = [topic for topic in topics if topic.encoding in ("rgb8", "mono8")]
    shown = max(pictures, key=lambda image: (image.name != inputs.color_map, _camera_merit(image)), default=None)
    return shown.name if shown else None


def _processing_merit(image: TopicInfo) -> tuple[bool, bool]:
    """Rank the images of one camera: a rectified one first, and then one in colour."""
    return mentions(image, "rect*"), image.encoding == "rgb8"


def _camera_merit(image: TopicInfo, depth: TopicInfo | None = None) -> tuple[bool, int, bool, bool, bool]:
    """Rank cameras: one in colour first, then one near the depth camera by name, then one that looks ahead."""
    nearness = shared_depth(image, depth) if depth else 0
    aside = mentions(image, "right", "rear", "back")
    return image.encoding != "mono8", nearness, mentions(image, "front*"), not aside, mentions(image, "rect*")


def is_named_height_map(image: TopicInfo) -> bool:
    return mentions(image, "height*", "elevation*")


def _is_named_color_map(image: TopicInfo) -> bool:
    return bool(re.search(r"colou?r_?map", image.name.lower()))


def _is_depth(image: TopicInfo) -> bool:
    if image.encoding is None:
        return mentions(image, "depth")
    # mono16 is also what an infrared camera sends.
    return image.encoding in _MEASURING and (mentions(image, "depth") or not mentions(image, "ir", "infra*", "mono"))


def transport_rank(image: TopicInfo) -> int:
    """Rank the forms of one image: 3 is raw, 2 has the compression made for it, 1 another, and 0 is unreadable."""
    holds_depth = image.encoding in _MEASURING if image.encoding else "depth" in base_name(image).lower()
    transport = image.name.removeprefix(base_name(image))
    fitting = "/compressedDepth" if holds_depth else "/compressed"
    if image.type == ros_types.IMAGE:
        return 3
    if transport == fitting:
        return 2
    return 0 if transport == "/zstd" else 1


def _twin_merit(image: TopicInfo) -> tuple[bool, int, int]:
    """Rank the forms of one image: the one with clearly more messages first, and then the one easiest to read."""
    return image.encoding is not None, (image.count or 0).bit_length(), transport_rank(image)
