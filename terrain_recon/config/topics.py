"""Settings that choose the input topics."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting


@dataclass(frozen=True)
class TopicSettings:
    """Empty means found by type. When any sensor topic is set, only the sensors that are set are used."""

    points: tuple[str, ...] = setting((), "PointCloud2 or Livox CustomMsg topics")
    scan: tuple[str, ...] = setting((), "LaserScan topics")
    depth: tuple[str, ...] = setting((), "Depth image topics")
    left: str = setting("", "Left image of a stereo pair")
    right: str = setting("", "Right image of a stereo pair")
    height_map: str = setting("", "Height-map image topic")
    color_map: str = setting("", "The height map's colour image, or `none`")
    camera: str = setting("", "Comma-separated image topics that colour laser and depth points, or `none`")
    pose: str = setting("", "Odometry, PoseStamped, PoseWithCovarianceStamped, NavSatFix or TF topic; or `none`")
    gnss: str = setting("", "NavSatFix topic that georeferences the odometry. The map is then in UTM")
    imu: str = setting("", "Imu topic, or `none`. It aids odometry, and gives the orientation of NavSatFix poses")
