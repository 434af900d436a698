"""Names the ROS message types that terrain_recon reads and writes, and serialises them with rosbags."""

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
RANGE = "sensor_msgs/msg/Range"
ODOMETRY = "nav_msgs/msg/Odometry"
POSE_STAMPED = "geometry_msgs/msg/PoseStamped"
POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseWithCovarianceStamped"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"

LIVOX_TYPES = tuple(f"livox_{package}/msg/CustomMsg" for package in ("ros_driver", "ros_driver2", "interfaces"))
CLOUD_TYPES = (POINT_CLOUD, *LIVOX_TYPES)
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)
POSE_TYPES = (ODOMETRY, POSE_WITH_COVARIANCE, POSE_STAMPED)
BULKY_TYPES = (*CLOUD_TYPES, LASER_SCAN, *IMAGE_TYPES)
_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
HEADERLESS_TYPES = tuple(f"std_msgs/msg/{name}" for name in ("Float32", "Float64", "Bool", *_INTEGERS))
# The types that hold one measured number, each with the field that holds it.
SCALAR_FIELDS = dict.fromkeys(HEADERLESS_TYPES, "data") | {
    "sensor_msgs/msg/Temperature": "temperature",
    "sensor_msgs/msg/RelativeHumidity": "relative_humidity",
    "sensor_msgs/msg/FluidPressure": "fluid_pressure",
    "sensor_msgs/msg/Illuminance": "illuminance",
    RANGE: "range",
    "sensor_msgs/msg/MagneticField": "magnetic_field",
}
READABLE_TYPES = (*BULKY_TYPES, CAMERA_INFO, NAV_SAT_FIX, IMU, *POSE_TYPES, TF_MESSAGE, *SCALAR_FIELDS)


@functools.cache
def typestore() -> Any:
    """Return the standard definitions. But for Range, the types above have had one wire layout in every ROS release."""
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_JAZZY)


def new(type: str, *fields: Any) -> Any:
    """Make a message of the given type from its fields, in the order of its definition."""
    return typestore().types[type](*fields)


def serialize(topic: str, message: Any, received: int) -> RawMessage:
    """Serialise a message that `new` made."""
    type = message.__msgtype__
    return RawMessage(topic, type, bytes(typestore().serialize_cdr(message, type)), received)


def ros2_name(type: str) -> str:
    """Return a type's name as ROS 2 spells it."""
    package, _, name = type.rpartition("/")
    spelled = f"{package}/msg/{name}" if package and "/" not in package else type
    return TF_MESSAGE if spelled == "tf/msg/tfMessage" else spelled


def is_static_tf(topic: str) -> bool:
    """Return whether a topic's name marks its transforms as static."""
    return "tf_static" in topic.rpartition("/")[2]
