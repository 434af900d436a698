"""Holds the colour cameras' latest images, still encoded. Only those that a frame picks are ever decoded."""

from collections import deque

from terrain_recon.messages.decode import size_of
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.assembler import FrameAssembler
from terrain_recon.sensors.frames import Frame, PointFrame, Shot
from terrain_recon.sensors.pairing import STEREO_TOLERANCE

_LONGEST_OFFSET_NS = SECOND // 8  # With more between a scan and its image, moving things would colour the ground.
_KEPT_BYTES = 128 * 2**20  # for all cameras together
_KEPT_IMAGES = 90


class ColorCameras:
    """Buffers the images of each colour camera and of its stereo partner, and attaches them to frames."""

    def __init__(self, assembler: FrameAssembler, inputs: Inputs) -> None:
        self._assembler = assembler
        self._buffers: dict[str, ImageBuffer] = {}  # by image topic
        self.use_inputs(inputs)

    def __contains__(self, topic: str) -> bool:
        return topic in self._buffers

    def use_inputs(self, inputs: Inputs) -> None:
        """Go on with the cameras of these inputs. Those that were in use before keep their images."""
        self._inputs = inputs
        cameras = (*inputs.color_cameras, *(right for _, right in inputs.laser_pairs))
        self._buffers = {camera.image: self._buffers.get(camera.image) or ImageBuffer() for camera in cameras}

    def add(self, shot: Shot) -> None:
        self._buffers[shot.raw.topic].add(shot, len(self._buffers))

    def newest_stamps(self) -> list[int | None]:
        """Return the stamp of each camera's last image, or None for a camera that has sent none."""
        return [buffer.newest for buffer in self._buffers.values()]

    def attach(self, frame: Frame, period: float | None) -> None:
        """Give a frame each camera's nearest image. `period` is the time in seconds between the frames of its topic.

        A frame that has colours already takes only the image that it was made from.
        """
        is_plain = isinstance(frame.content, PointFrame) and frame.content.cloud.colors is None
        for camera in (each for each in self._inputs.color_cameras if is_plain or each.image == frame.topic):
            if shot := self._buffers[camera.image].take(frame.stamp, period):
                match_stereo = None
                right = dict(self._inputs.laser_pairs).get(camera)
                if right and (partner := self._buffers[right.image].take_partner(shot.stamp)):
                    match_stereo = self._assembler.matcher(camera, right, partner.raw)
                    frame.size += size_of(partner.raw)
                calibration = self._assembler.calibrations.get(camera.info)
                frame.shots += (Shot(shot.stamp, shot.raw, calibration, match_stereo),)
                frame.size += size_of(shot.raw)


class ImageBuffer:
    """The latest images of one camera."""

    def __init__(self) -> None:
        self.newest: int | None = None  # the last image's stamp
        self._shots: deque[Shot] = deque(maxlen=_KEPT_IMAGES)

    def add(self, shot: Shot, cameras: int = 1) -> None:
        """Add an image, and drop the oldest ones beyond this buffer's share of the memory of so many `cameras`."""
        self.newest = shot.stamp
        self._shots.append(shot)
        capacity = max(2, _KEPT_BYTES // cameras // max(size_of(shot.raw), 1))
        while len(self._shots) > capacity:
            self._shots.popleft()

    def take(self, stamp: int, period: float | None) -> Shot | None:
        """Remove and return the image nearest to a scan, unless it is nearer to the scan `period` seconds later."""
        latest = stamp + (period * SECOND if period else _LONGEST_OFFSET_NS) / 2
        shots = (shot for shot in self._shots if shot.stamp <= latest)
        nearest = min(shots, key=lambda shot: abs(shot.stamp - stamp), default=None)
        if nearest is None or abs(nearest.stamp - stamp) > _LONGEST_OFFSET_NS:
            return None
        while self._shots.popleft() is not nearest:
            pass
        return nearest

    def take_partner(self, stamp: int) -> Shot | None:
        """Remove and return the image that makes a stereo pair with one of this stamp, if there is one."""
        shot = self.take(stamp, 2 * STEREO_TOLERANCE)
        return shot if shot and abs(shot.stamp - stamp) <= STEREO_TOLERANCE * SECOND else None
