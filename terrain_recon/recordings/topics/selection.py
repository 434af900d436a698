"""Chooses the topics that feed the map, from a recording or from a live graph."""

import dataclasses
import functools
import re
from collections.abc import Sequence

from terrain_recon.config.settings import Settings
from terrain_recon.config.topics import TopicSettings
from terrain_recon.errors import InputError, Setting
from terrain_recon.messages import ros_types
from terrain_recon.messages.inputs import TRAJECTORY_TOPIC, CameraTopics, Inputs, PoseInput, TopicInfo
from terrain_recon.navigation.tf.tree import WORLD_FRAMES, is_named
from terrain_recon.recordings.topics.image_roles import ImageRoles, is_named_height_map
from terrain_recon.recordings.topics.layers import is_of_a_layer, select_layers
from terrain_recon.recordings.topics.names import best, mentions, named, only, shared_depth, short_type

OUR_OUTPUT = re.compile(r".*/terrain/(pose|points|image|camera|obstacles|obstacles_reach)")
_NOT_THE_VEHICLE = ("goal*", "initial*", "target", "setpoint*", "clicked", "waypoint*", "dock")
_FILTERED = ("filtered", "fused", "ekf")
_FUSED = (*_FILTERED, "global", "*slam", "corrected")
# Clouds that costmaps, planners and other mappers publish.
_DERIVED = ("*map", "cost", "clearing", "marked", "obstacle*", "matched", "particle*", "keypoint*", "trajector*")
# Clouds that a lidar odometry or SLAM node makes of a sensor's, and the world frames in which it gives them.
_PROCESSED = ("registered", "aligned", "effected", "deskew*", "feature*", "mapping", "*slam", "*lio", "kiss", "odom*")
_WORLD_FRAMES = (*WORLD_FRAMES, "camera_init")
_UNDECODED = ("VelodyneScan", "PacketMsg", "PandarScan", "PointCloud")
_LISTED_TOPICS = 12
_NONE = "none"


def select_inputs(
    topics: Sequence[TopicInfo], settings: Settings, need_sensor: bool = True, is_live: bool = False
) -> Inputs:
    """Choose the topics for the sensors and the poses, or without `need_sensor` for the poses alone.

    Raise InputError if that fails. It says what is there and what is missing, or lists the choices.
    """
    chooser = _Chooser(topics, settings)
    problems = []
    inputs = Inputs(PoseInput("fixed"))
    try:
        inputs = chooser.sensors(inputs) if need_sensor else inputs
    except InputError as error:
        problems.append(error)
    try:
        inputs = chooser.with_tracking_camera(inputs)
        inputs = dataclasses.replace(inputs, gnss=chooser.gnss(), pose=chooser.pose(inputs))
    except InputError as error:
        problems.append(error)
    if problems:
        held = [" ", _inventory(topics)] if any(isinstance(problem, _MissingError) for problem in problems) else []
        raise InputError(*[part for problem in problems for part in (" ", *problem.args)][1:], *held)
    if need_sensor:
        inputs = dataclasses.replace(inputs, layers=select_layers(topics, settings.layers, inputs, is_live))
    return dataclasses.replace(inputs, transforms=tuple(topic.name for topic in chooser.of(ros_types.TF_MESSAGE)))


def suggest_gnss(topics: Sequence[TopicInfo], inputs: Inputs, settings: Settings) -> list[str]:
    """Return a sentence if there are fixes that could georeference the map."""
    fixes = [topic.name for topic in topics if topic.type == ros_types.NAV_SAT_FIX and topic.count]
    if not fixes or inputs.gnss or settings.crs or inputs.pose.kind not in ("pose", "tf"):
        return []
    return [f"{fixes[0]} holds GNSS fixes; to georeference the map by them, add --set topics.gnss={fixes[0]}."]


def suggest_imu(topics: Sequence[TopicInfo], inputs: Inputs, settings: Settings, is_live: bool = False) -> list[str]:
    """Return a sentence if no IMU is used because several suit equally well."""
    imus = [topic.name for topic in topics if topic.type == ros_types.IMU and topic.count != 0]
    if len(imus) < 2 or inputs.pose.imu or settings.topics.imu or settings.pose.trajectory or settings.pose.fixed:
        return []
    cure = "the parameter topics.imu" if is_live else "--set topics.imu=TOPIC"
    return [f"No IMU is used, because there are several ({', '.join(imus)}); choose one with {cure}."]


class _MissingError(InputError):
    """No topic at all can play a role."""


class _Chooser:
    """Fills each role with the topic that the settings name, or else with the best one by type and name."""

    def __init__(self, topics: Sequence[TopicInfo], settings: Settings) -> None:
        self._all = sorted(topics, key=lambda topic: topic.name)
        self._usable = [topic for topic in self._all if topic.count != 0 and not OUR_OUTPUT.fullmatch(topic.name)]
        self._settings = settings
        self._asked = settings.topics
        self._images = ImageRoles([topic for topic in self._usable if not is_of_a_layer(topic, settings.layers)])

    def of(self, *types: str) -> list[TopicInfo]:
        """Return the usable topics of these types."""
        return [topic for topic in self._usable if topic.type in types]

    def sensors(self, inputs: Inputs) -> Inputs:
        """Return the inputs with their sensors, and with the cameras that colour those."""
        asked = self._asked
        is_explicit = any((asked.points, asked.scan, asked.depth, asked.left, asked.right, asked.height_map))
        if not is_explicit:
            asked = self._find_sensors()
        depths = [self._image(name, "depth") for name in asked.depth]
        inputs = dataclasses.replace(
            inputs,
            clouds=tuple(self._named(name, "points", *ros_types.CLOUD_TYPES).name for name in asked.points),
            scans=tuple(self._named(name, "scan", ros_types.LASER_SCAN).name for name in asked.scan),
            depths=tuple(self._camera(depth, is_depth=True) for depth in depths),
            stereo=self._stereo(asked) if asked.left or asked.right else None,
        )
        if asked.height_map:
            height_map = self._image(asked.height_map, "height_map")
            inputs = dataclasses.replace(inputs, height_map=height_map.name, color_map=self._color_map(height_map))
        pairs = []
        joins_laser = bool(inputs.clouds) and self._settings.stereo.with_laser
        if joins_laser and inputs.stereo:
            pairs.append(inputs.stereo)
            inputs = dataclasses.replace(inputs, stereo=None)
        if asked.camera.lower() == _NONE or not (inputs.clouds or inputs.scans or depths):
            images = []
        elif asked.camera:
            images = [self._image(name.strip(), "camera") for name in asked.camera.split(",")]
        else:
            images = [] if is_explicit else self._images.cameras(depths[0] if depths else None)
        cameras = list(dict.fromkeys([*map(self._camera, images), *(left for left, _ in pairs)]))
        for image in images if joins_laser else ():
            if right := self._images.right_beside(image):
                pairs.append((self._camera(image), self._camera(right)))
        return dataclasses.replace(
            inputs,
            camera=next(iter(cameras), None),
            other_cameras=tuple(cameras[1:]),
            laser_pairs=tuple(dict(reversed(pairs)).items()) if self._settings.photos.keep else (),
        )

    def with_tracking_camera(self, sensors: Inputs) -> Inputs:
        """Give a depth camera that has no poses the picture that it needs to track itself, if there is one."""
        if sensors.can_track_itself or not sensors.depths or self._asked.camera.lower() == _NONE:
            return sensors
        if self._settings.pose.trajectory or self._settings.pose.fixed or self._pose_topic():
            return sensors
        picture = self._images.picture_beside(self._image(sensors.depths[0].image, "depth"))
        return dataclasses.replace(sensors, camera=self._camera(picture)) if picture else sensors

    def pose(self, sensors: Inputs) -> PoseInput:
        """Return the source of poses for these sensors, with its IMU."""
        if self._settings.pose.trajectory:
            has_rows = any(topic.name == TRAJECTORY_TOPIC for topic in self._all)
            return PoseInput("pose", TRAJECTORY_TOPIC) if has_rows else PoseInput("trajectory")
        if self._settings.pose.fixed:
            return PoseInput("fixed")
        source = self._pose_topic()
        if source is None:
            return self._without_poses(sensors)
        if source.type == ros_types.TF_MESSAGE:
            return PoseInput("tf", None, self._imu(source))
        return PoseInput("gnss" if source.type == ros_types.NAV_SAT_FIX else "pose", source.name, self._imu(source))

    def gnss(self) -> str | None:
        return self._named(self._asked.gnss, "gnss", ros_types.NAV_SAT_FIX).name if self._asked.gnss else None

    def _named(self, typed: str, key: str, *types: str) -> TopicInfo:
        return named(self._all, typed, f"topics.{key}", types)

    def _image(self, typed: str, key: str) -> TopicInfo:
        choose = functools.partial(self._images.for_role, key)
        return named(self._all, typed, f"topics.{key}", ros_types.IMAGE_TYPES, choose)

    def _find_sensors(self) -> TopicSettings:
        """Return the settings that the user would have written: height maps or a lidar, scans and depth, or stereo."""
        asked = self._asked
        images = self._images
        clouds = (
            [] if asked.color_map.lower() not in ("", _NONE) else best(self.of(*ros_types.CLOUD_TYPES), _cloud_merit)
        )
        has_sensor = self.of(ros_types.LASER_SCAN) or images.depths or images.height_maps or images.stereo_pairs()
        clouds = [cloud for cloud in clouds if not (has_sensor and mentions(cloud, *_DERIVED))]
        height_maps = best(images.height_maps, lambda image: image.encoding == "16SC1" or is_named_height_map(image))
        if clouds:
            height_maps = [image for image in height_maps if image.encoding == "16SC1" or is_named_height_map(image)]
        if clouds and height_maps:
            choices = [Setting("topics.height_map", image.name) for image in height_maps]
            choices += [Setting("topics.points", cloud.name) for cloud in clouds]
            either = [part for choice in choices for part in (" or ", choice)][1:]
            raise InputError("There are both height maps and point clouds; choose with ", *either, ", or both.")
        if height_map := only(height_maps, "height-map", "topics.height_map"):
            return dataclasses.replace(asked, height_map=height_map.name)
        if cloud := only(clouds, "point cloud", "topics.points", several=True):
            return dataclasses.replace(asked, points=(cloud.name,))
        scans = best(self.of(ros_types.LASER_SCAN), lambda scan: mentions(scan, "filtered", "merged"))
        scan = only(scans, "laser scan", "topics.scan", several=True)
        calibrated = [image for image in images.depths if images.info(image) or self._settings.depth.intrinsics]
        depths = best(calibrated, lambda image: mentions(image, "aligned", "registered"))
        depth = only(depths, "depth", "topics.depth", several=True)
        if scan or depth:
            return dataclasses.replace(asked, scan=(scan.name,) if scan else (), depth=(depth.name,) if depth else ())
        if left := only(list(images.stereo_pairs()), "stereo", "topics.left"):
            return dataclasses.replace(asked, left=left.name)
        if images.depths:
            raise _no_info(images.depths[0], is_depth=True)
        undecoded = [topic.name for topic in self._usable if short_type(topic.type) in _UNDECODED]
        raise _MissingError(
            "There is no sensor topic to map from: it takes a PointCloud2, a LaserScan, a height-map Image, or a "
            "depth image or stereo pair with CameraInfo"
            + (f"; have the lidar's driver turn {undecoded[0]} into PointCloud2." if undecoded else ".")
        )

    def _camera(self, image: TopicInfo, is_depth: bool = False) -> CameraTopics:
        if is_depth and self._settings.depth.intrinsics and not self._images.info(image):
            return CameraTopics(image.name, None)
        if not (info := self._images.info(image)):
            raise _no_info(image, is_depth)
        return CameraTopics(image.name, info.name)

    def _stereo(self, asked: TopicSettings) -> tuple[CameraTopics, CameraTopics]:
        left = self._image(asked.left, "left") if asked.left else None
        right = self._image(asked.right, "right") if asked.right else None
        if given := left or right:
            self._camera(given)
            left = left or self._images.partner(given, of_right=True)
            right = right or self._images.partner(given)
        if not left or not right or left == right:
            raise InputError("A stereo pair takes two images, each with CameraInfo; set topics.left and topics.right.")
        return self._camera(left), self._camera(right)

    def _color_map(self, height_map: TopicInfo) -> str | None:
        if self._asked.color_map.lower() == _NONE:
            return None
        if self._asked.color_map:
            return self._image(self._asked.color_map, "color_map").name
        found = only(self._images.color_maps(height_map), "colour-map", "topics.color_map")
        return found.name if found else None

    def _pose_topic(self) -> TopicInfo | None:
        if self._asked.pose.lower() == _NONE:
            return None
        if self._asked.pose:
            types = (*ros_types.POSE_TYPES, ros_types.NAV_SAT_FIX, ros_types.TF_MESSAGE)
            return self._named(self._asked.pose, "pose", *types)
        return self._find_pose()

    def _find_pose(self) -> TopicInfo | None:
        """Return a pose topic, or else GNSS, or else TF, which on a robot with GNSS often holds only its wheels."""
        poses = [topic for topic in self.of(*ros_types.POSE_TYPES) if not mentions(topic, *_NOT_THE_VEHICLE)]
        receivers = [fix for fix in self.of(ros_types.NAV_SAT_FIX) if fix.name != self.gnss()]
        fixes = best(receivers, lambda fix: mentions(fix, *_FUSED))
        moving = [topic for topic in self.of(ros_types.TF_MESSAGE) if not ros_types.is_static_tf(topic.name)]
        if any(topic.moves for topic in (*poses, *fixes)):
            poses, fixes = ([topic for topic in some if topic.moves is not False] for some in (poses, fixes))
        return only(best(poses, _pose_merit) or fixes, "pose", "topics.pose") or next(iter(moving), None)

    def _without_poses(self, sensors: Inputs) -> PoseInput:
        """Return the input for sensors that can track themselves, and raise InputError for any others."""
        if sensors.can_track_itself and self._settings.corrects_position:
            sensor = next(topic for topic in self._all if topic.name in sensors.frame_topics)
            return PoseInput("none", None, self._imu(sensor, is_of_sensor=True))
        why = ""
        if sensors.can_track_itself:
            why = ", and position.correction does not let the sensor stand in for them"
        elif sensors.depths:
            why = ", and a depth camera can do without only if it has a colour or infrared image with a CameraInfo"
        elif sensors.frame_topics:
            why = ", and a height map shows too little to tell how the vehicle moves"
        raise _MissingError(
            f"There are no poses{why}. It takes Odometry, PoseStamped, PoseWithCovarianceStamped, NavSatFix or /tf; "
            "or give ",
            Setting("pose.trajectory", "FILE.tum"),
            ", or for a sensor that stood still ",
            Setting("pose.fixed", "[0,0,0,0,0,0]"),
            ".",
        )

    def _imu(self, source: TopicInfo, is_of_sensor: bool = False) -> str | None:
        """Return the IMU that goes with a source of poses, or with the sensor that stands in for one."""
        if self._asked.imu.lower() == _NONE:
            return None
        if self._asked.imu:
            return self._named(self._asked.imu, "imu", ros_types.IMU).name

        def merit(imu: TopicInfo) -> tuple[bool, int, bool]:
            in_a_sensor = mentions(imu, "cam*", "lidar", "ouster", "os", "livox", "zed")
            return is_of_sensor or not in_a_sensor, shared_depth(imu, source), not mentions(imu, "raw")

        imus = best(self.of(ros_types.IMU), merit)
        if source.type != ros_types.NAV_SAT_FIX and len(imus) > 1:
            return None  # The poses can do without an IMU, so this is no reason to stop.
        found = only(imus, "Imu", "topics.imu")
        return found.name if found else None


def _cloud_merit(cloud: TopicInfo) -> tuple[bool, ...]:
    """Rank clouds: no map or costmap, a laser's before a camera's, and the driver's own before a processed copy.

    Only a cloud in the sensor's frame shows where its rays came from.
    """
    is_laser = not mentions(cloud, "depth", "stereo", "camera", "zed")
    in_world = is_named(cloud.frame or "", _WORLD_FRAMES)
    is_processed = mentions(cloud, *_PROCESSED)
    return not mentions(cloud, *_DERIVED), is_laser, not in_world, not is_processed, cloud.type == ros_types.POINT_CLOUD


def _pose_merit(pose: TopicInfo) -> tuple[bool, ...]:
    """Rank poses: those that keep coming, then fused ones, then any but the wheels', then Odometry messages."""
    is_periodic = pose.is_periodic
    if is_periodic is None:
        # Localisers such as slam_toolbox and AMCL use this type, and send a pose only after the vehicle has moved.
        is_periodic = pose.type != ros_types.POSE_WITH_COVARIANCE or mentions(pose, *_FILTERED)
    return is_periodic, mentions(pose, *_FUSED), not mentions(pose, "wheel*", "amcl"), pose.type == ros_types.ODOMETRY


def _no_info(image: TopicInfo, is_depth: bool) -> InputError:
    cure = [", or ", Setting("depth.intrinsics", "[fx,fy,cx,cy]")] if is_depth else []
    return InputError(
        f"{image.name} has no CameraInfo topic beside it; record the camera's camera_info too", *cure, "."
    )


def _inventory(topics: Sequence[TopicInfo]) -> str:
    """Return a sentence that lists the topics."""
    ordered = sorted(topics, key=lambda topic: (topic.type not in ros_types.READABLE_TYPES, topic.name))
    listed = [f"{t.name} ({short_type(t.type)}{', empty' if t.count == 0 else ''})" for t in ordered[:_LISTED_TOPICS]]
    more = f" and {len(ordered) - len(listed)} more" if len(ordered) > len(listed) else ""
    return f"The topics are {', '.join(listed)}{more}." if listed else "There are no topics at all."
