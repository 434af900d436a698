"""The ROS message types that we read and write, and their CDR form."""

import functools
from typing import Any

from terrain_recon.messages.types import RawMessage

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
LASER_SCAN = "sensor_msgs/msg/LaserScan"
IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
NAV_SAT_FIX = "sensor_msgs/msg/NavSatFix"
IMU = "sensor_msgs/msg/Imu"
ODOMETRY = "nav_msgs/msg/Odometry"
POSE_STAMPED = "geometry_msgs/msg/PoseStamped"
POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseWithCovarianceStamped"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"

LIVOX_TYPES = tuple(f"livox_{package}/msg/CustomMsg" for package in ("ros_driver", "ros_driver2", "interfaces"))
CLOUD_TYPES = (POINT_CLOUD, *LIVOX_TYPES)
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)
POSE_TYPES = (ODOMETRY, POSE_WITH_COVARIANCE, POSE_STAMPED)
BULKY_TYPES = (*CLOUD_TYPES, LASER_SCAN, *IMAGE_TYPES)
READABLE_TYPES = (*BULKY_TYPES, CAMERA_INFO, NAV_SAT_FIX, IMU, *POSE_TYPES, TF_MESSAGE)


@functools.cache
def typestore() -> Any:
    """The standard definitions. Those above have had one wire layout in every ROS release."""
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_JAZZY)


def new(type: str, *fields: Any) -> Any:
    """A message of the given type, from its fields in order."""
    return typestore().types[type](*fields)


def serialize(topic: str, message: Any, received: int) -> RawMessage:
    type = message.__msgtype__
    return RawMessage(topic, type, bytes(typestore().serialize_cdr(message, type)), received)


def ros2_name(type: str) -> str:
    """A type's name as ROS 2 spells it."""
    package, _, name = type.rpartition("/")
    spelled = f"{package}/msg/{name}" if package and "/" not in package else type
    return TF_MESSAGE if spelled == "tf/msg/tfMessage" else spelled


def is_static_tf(topic: str) -> bool:
    return "tf_static" in topic.rpartition("/")[2]
