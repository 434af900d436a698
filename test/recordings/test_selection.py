import dataclasses

import numpy as np
import pytest
from made_messages import write_ros2
from made_poses import straight

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.messages import ros_types as types
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import CameraTopics, PoseInput, TopicInfo
from terrain_recon.messages.types import Cloud
from terrain_recon.recordings.playback import time_span
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs, suggest_imu


def image(name, encoding, size=(300, 300)):
    return TopicInfo(name, types.COMPRESSED_IMAGE if "/compressed" in name else types.IMAGE, 10, encoding, size)


def camera(folder, name="image_rect", encoding="rgb8"):
    return [image(f"{folder}/{name}", encoding, (640, 480)), TopicInfo(f"{folder}/camera_info", types.CAMERA_INFO)]


def cloud(name):
    return TopicInfo(name, types.POINT_CLOUD)


ODOMETRY, FIX = TopicInfo("/odom", types.ODOMETRY), TopicInfo("/gps/fix", types.NAV_SAT_FIX)
IMU, TF = TopicInfo("/imu/data", types.IMU), TopicInfo("/tf", types.TF_MESSAGE)
LIDAR, SCAN = cloud("/lidar/points"), TopicInfo("/scan", types.LASER_SCAN)
STEREO = [*camera("/stereo/left"), *camera("/stereo/right")]
LEFT, RIGHT = (CameraTopics(f"/stereo/{side}/image_rect", f"/stereo/{side}/camera_info") for side in ("left", "right"))


def select(*topics, **settings):
    return select_inputs([ODOMETRY, *topics], Settings().updated({f"topics.{k}": v for k, v in settings.items()}))


@pytest.mark.parametrize("encoding", ["16SC1", "mono16", "32FC1"])
def test_a_height_map_finds_its_colour_map_whatever_their_names(encoding):
    inputs = select(image("/a", encoding), image("/b", "rgb8"), image("/c", "rgb8", (640, 480)), *camera("/front"))
    assert (inputs.height_map, inputs.color_map, inputs.camera, inputs.depths) == ("/a", "/b", None, ())


def test_a_cameras_view_is_no_colour_map():
    assert select(image("/terrain/height", "16SC1"), image("/view", "rgb8", (640, 480))).color_map is None


def test_live_topics_are_told_apart_by_name_until_an_image_is_seen():
    names = ("/robot/height_map", "/robot/color_map", "/camera/color/image_raw")
    inputs = select(*(TopicInfo(name, types.IMAGE) for name in names))
    assert (inputs.height_map, inputs.color_map) == names[:2]


@pytest.mark.parametrize("encoding", ["16UC1", "mono16", "32FC1"])
def test_an_image_with_camera_info_is_depth_and_takes_the_colour_beside_it(encoding):
    inputs = select(*camera("/d435/z", encoding=encoding), *camera("/d435/color"), *camera("/arm/color"))
    assert inputs.depths == (CameraTopics("/d435/z/image_rect", "/d435/z/camera_info"),)
    assert (inputs.height_map, inputs.camera.image) == (None, "/d435/color/image_rect")


def test_a_robots_name_is_not_taken_for_a_kind_of_image():
    inputs = select(*camera("/ranger/depth", encoding="16UC1"), *camera("/iris/color"))
    assert (inputs.frame_topics, inputs.camera.image) == (("/ranger/depth/image_rect",), "/iris/color/image_rect")


def test_twins_and_aligned_copies_of_a_depth_image_count_once():
    twins = [
        image(f"/cam/aligned_depth/image_rect/{transport}", "16UC1") for transport in ("compressed", "compressedDepth")
    ]
    inputs = select(*camera("/cam/depth", encoding="16UC1"), *camera("/cam/aligned_depth", encoding="16UC1"), *twins)
    assert inputs.frame_topics == ("/cam/aligned_depth/image_rect",)


def test_depth_without_camera_info_needs_intrinsics_and_never_borrows_another_cameras():
    topics = [ODOMETRY, image("/cam/depth/image", "16UC1"), *camera("/cam/color")]
    with pytest.raises(InputError, match=r"/cam/depth/image has no CameraInfo.*depth\.intrinsics"):
        select_inputs(topics, Settings())
    inputs = select_inputs(topics, Settings().updated({"depth.intrinsics": [200, 200, 150, 150]}))
    assert inputs.depths == (CameraTopics("/cam/depth/image", None),)


@pytest.mark.parametrize("laser", [LIDAR, SCAN])
def test_a_laser_gives_the_shape_and_the_left_camera_the_colour_unless_stereo_is_asked_for(laser):
    inputs = select(laser, *STEREO)
    assert (inputs.frame_topics, inputs.camera, inputs.stereo) == ((laser.name,), LEFT, None)
    for inputs in (select(*STEREO), select(laser, *STEREO, left=LEFT.image), select(laser, *STEREO, right=RIGHT.image)):
        assert (inputs.frame_topics, inputs.stereo) == ((LEFT.image,), (LEFT, RIGHT))


def test_only_the_sensors_that_are_set_are_used():
    inputs = select(LIDAR, SCAN, cloud("/rear"), *STEREO, points="lidar/points, /rear")
    assert (inputs.frame_topics, inputs.camera) == (("/lidar/points", "/rear"), None)
    assert select(LIDAR, *STEREO, points="/lidar/points", camera=RIGHT.image).camera == RIGHT
    assert select(LIDAR, *STEREO, camera="none").camera is None


def test_panoramas_derived_clouds_empty_topics_and_our_own_outputs_are_no_inputs():
    others = [image(f"/ouster/{name}_image", "mono16") for name in ("range", "signal", "reflec", "nearir")]
    others += [
        cloud("/robot/terrain/points"),
        TopicInfo("/terrain/pose", types.ODOMETRY),
        cloud("/camera/depth/points"),
    ]
    inputs = select(LIDAR, SCAN, TopicInfo("/unplugged", types.POINT_CLOUD, 0), *others)
    assert inputs.topics == ("/odom", "/lidar/points")
    with pytest.raises(InputError, match="no sensor topic"):
        select(*others[:-1])


@pytest.mark.parametrize(
    ("topics", "wanted"),
    [
        ([ODOMETRY, FIX, IMU, TF], PoseInput("pose", "/odom", "/imu/data")),
        ([ODOMETRY, TopicInfo("/odometry/filtered", types.ODOMETRY)], PoseInput("pose", "/odometry/filtered")),
        ([FIX, IMU, TopicInfo("/imu/data_raw", types.IMU), TF], PoseInput("gnss", "/gps/fix", "/imu/data")),
        ([TF, TopicInfo("/goal_pose", types.POSE_STAMPED)], PoseInput("tf")),
        ([TopicInfo("/pose", types.POSE_WITH_COVARIANCE), TF], PoseInput("pose", "/pose")),
    ],
)
def test_pose_sources_have_an_order(topics, wanted):
    assert select_inputs(topics, Settings(), need_sensor=False).pose == wanted


@pytest.mark.parametrize(
    ("names", "settings", "is_suggested"),
    [
        (["/front/imu", "/rear/imu"], {}, True),
        (["/front/imu", "/rear/imu"], {"topics.pose": "none"}, True),
        (["/front/imu", "/rear/imu"], {"topics.imu": "/rear/imu"}, False),
        (["/front/imu", "/rear/imu"], {"topics.imu": "none"}, False),
        (["/front/imu", "/rear/imu"], {"pose.fixed": [0] * 6}, False),
        (["/imu/data", "/imu/data_raw"], {}, False),
        ([], {}, False),
    ],
)
def test_the_user_is_told_when_a_tie_leaves_every_imu_unused(names, settings, is_suggested):
    topics = [LIDAR, ODOMETRY, *(TopicInfo(name, types.IMU) for name in names)]
    settings = Settings().updated(settings)
    suggestions = suggest_imu(topics, select_inputs(topics, settings), settings)
    assert len(suggestions) == is_suggested
    assert all(name in text for text in suggestions for name in (*names, "topics.imu"))


def test_settings_override_the_order_of_pose_sources():
    assert select(LIDAR, FIX, IMU, pose="/gps/fix", imu="none").pose == PoseInput("gnss", "/gps/fix")
    assert select(LIDAR, TF, pose="/tf").pose.kind == "tf"
    assert select_inputs([LIDAR, ODOMETRY], Settings().updated({"pose.fixed": [0] * 6})).pose.kind == "fixed"


@pytest.mark.parametrize(
    ("topics", "settings", "words"),
    [
        ([LIDAR, cloud("/rear")], {}, ["/lidar/points, /rear", "topics.points="]),
        ([LIDAR, TopicInfo("/odom2", types.ODOMETRY)], {}, ["/odom, /odom2", "topics.pose="]),
        ([LIDAR, image("/h", "16SC1")], {}, ["topics.height_map=/h", "topics.points=/lidar/points"]),
        ([LIDAR], {"points": "/lidar/pionts"}, ["no such topic", "choose from /lidar/points"]),
        ([LIDAR, SCAN], {"points": "/scan"}, ["is a LaserScan topic"]),
        ([LIDAR, image("/view", "rgb8")], {"camera": "/view"}, ["/view has no CameraInfo"]),
        ([TopicInfo("/packets", "velodyne_msgs/msg/VelodyneScan")], {}, ["turn /packets into PointCloud2", "/odom ("]),
    ],
)
def test_a_refusal_names_the_choices_or_what_is_missing(topics, settings, words):
    with pytest.raises(InputError) as refusal:
        select(*topics, **settings)
    assert [word for word in words if word not in str(refusal.value)] == []


@pytest.mark.parametrize("name", ["/local_costmap/clearing_endpoints", "/rtabmap/cloud_map", "/scan_matched_points2"])
def test_another_nodes_cloud_gives_way_to_the_sensors(name):
    depth = camera("/depth", encoding="16UC1")
    assert select(cloud(name), SCAN, *depth).frame_topics == ("/scan", "/depth/image_rect")
    assert select(cloud(name), LIDAR).clouds == (LIDAR.name,)
    assert select(cloud(name)).clouds == (name,)


def test_a_zstd_twin_is_the_same_image():
    twin = TopicInfo("/depth/image/zstd", types.COMPRESSED_IMAGE, 10)
    assert select(*camera("/depth", "image", "16UC1"), twin).frame_topics == ("/depth/image",)


def test_one_image_of_every_camera_colours_the_points():
    def framed(folder, frame, has_baseline=False):
        topics = [*camera(folder), image(f"{folder}/image_raw", "rgb8", (640, 480))]
        return [dataclasses.replace(topic, frame=frame, has_baseline=has_baseline) for topic in topics]

    rig = [
        *framed("/front/left", "a"),
        *framed("/front/right", "b", True),
        *framed("/left", "c"),
        *framed("/right", "d"),
    ]
    chosen = [camera.image for camera in select(LIDAR, *rig).color_cameras]
    assert chosen == ["/front/left/image_rect", "/left/image_rect", "/right/image_rect"]
    assert len(select(LIDAR, *rig, camera="/left/image_raw, /right/image_raw").color_cameras) == 2


@pytest.mark.parametrize(("speed", "chosen"), [(0, "/pose"), (1, "/odom")])
def test_odometry_that_never_moves_gives_way_to_a_pose_that_does(tmp_path, speed, chosen):
    messages = []
    for still, moving in zip(straight(3, speed), straight(3), strict=True):
        messages += [encode("/odom", still), encode("/pose", moving, types.POSE_STAMPED)]
    with open_recording(write_ros2(tmp_path / "bag", messages), pytest.fail) as recording:
        assert select_inputs(recording.topics, Settings(), need_sensor=False).pose.topic == chosen


def test_static_transforms_are_not_offered_as_poses():
    with pytest.raises(InputError, match=r"choose from /odom\.$"):
        select(LIDAR, TopicInfo("/tf_static", types.TF_MESSAGE), pose="/tf")


def test_the_advice_for_missing_poses_suits_commands_without_a_trajectory_flag():
    with pytest.raises(InputError, match=r"--set pose\.trajectory=FILE\.tum"):
        select_inputs([], Settings(), need_sensor=False)


def test_a_node_is_told_of_its_own_start_and_end(tmp_path):
    messages = [encode("/odom", pose) for pose in straight(3)]
    with open_recording(write_ros2(tmp_path / "bag", messages), pytest.fail) as recording:
        for span, words in (((9, None), "parameter start=9 lies"), ((2, 1), "end=1 must be later than the parameter")):
            with pytest.raises(InputError, match="--start") as refusal:
                time_span(recording, *span)
            assert words in refusal.value.for_a_node()


@pytest.mark.parametrize("typed", ["/stereo/left", "/stereo/left/", "stereo/left"])
def test_a_topic_may_be_named_by_its_namespace(typed):
    others = [image("/stereo/left/image_raw", "rgb8"), image("/stereo/left/image_rect/compressed", "rgb8")]
    assert select(LIDAR, *STEREO, *others, left=typed).stereo == (LEFT, RIGHT)


def test_a_namespace_gives_each_setting_the_topic_that_suits_it():
    topics = [LIDAR, *camera("/zed/depth", encoding="16UC1"), *camera("/zed/rgb"), FIX]
    inputs = select(*topics, depth="/zed", camera="/zed", points="/lidar", pose="/gps")
    assert inputs.frame_topics == (LIDAR.name, "/zed/depth/image_rect")
    assert (inputs.camera.image, inputs.pose.topic) == ("/zed/rgb/image_rect", FIX.name)
    with pytest.raises(InputError, match="several '/stereo' topics"):
        select(*STEREO, left="/stereo")


@pytest.mark.parametrize(
    "copies",
    [
        ["/cloud_registered", "/cloud_registered_body", "/cloud_effected", "/Laser_map"],
        ["/lio_sam/deskew/cloud_deskewed", "/lio_sam/feature/cloud_corner"],
        ["/kiss/frame", "/dlio/odom_node/pointcloud/deskewed"],
    ],
)
@pytest.mark.parametrize("type", types.CLOUD_TYPES)
def test_a_lidar_wins_over_the_copies_that_a_slam_node_makes(copies, type):
    assert select(TopicInfo("/livox/lidar", type), *map(cloud, copies)).clouds == ("/livox/lidar",)


def test_a_cloud_in_the_sensors_frame_wins_over_one_in_the_worlds_whatever_their_names(tmp_path):
    points = np.ones((4, 3), np.float32)
    messages = [encode("/odom", pose) for pose in straight(1)]
    messages += [encode("/a", Cloud(1, "camera_init", points)), encode("/b", Cloud(1, "livox_frame", points))]
    with open_recording(write_ros2(tmp_path / "bag", messages), pytest.fail) as recording:
        assert select_inputs(recording.topics, Settings()).clouds == ("/b",)


@pytest.mark.parametrize(
    ("kept", "type", "chosen"),
    [
        (slice(0, 1), types.POSE_WITH_COVARIANCE, "/wheel/odometry"),
        (slice(0, 50, 5), types.POSE_WITH_COVARIANCE, "/wheel/odometry"),
        (slice(0, None, 25), types.ODOMETRY, "/wheel/odometry"),
        (slice(0, None, 5), types.POSE_WITH_COVARIANCE, "/slam/pose"),
    ],
)
def test_poses_that_stop_coming_give_way_to_steady_ones(tmp_path, kept, type, chosen):
    poses = straight(12)
    messages = [encode("/wheel/odometry", pose) for pose in poses]
    messages += [encode("/slam/pose", pose, type) for pose in poses[kept]]
    messages.sort(key=lambda message: message.received)
    with open_recording(write_ros2(tmp_path / "bag", messages), pytest.fail) as recording:
        assert select_inputs(recording.topics, Settings(), need_sensor=False).pose.topic == chosen


@pytest.mark.parametrize(("name", "chosen"), [("/pose", "/wheel/odometry"), ("/ekf/pose", "/ekf/pose")])
def test_live_poses_of_a_localiser_give_way_to_the_wheels(name, chosen):
    topics = [TopicInfo("/wheel/odometry", types.ODOMETRY), TopicInfo(name, types.POSE_WITH_COVARIANCE)]
    assert select_inputs(topics, Settings(), need_sensor=False).pose.topic == chosen


def test_a_camera_with_pictures_may_do_without_poses():
    depth, color = camera("/d435/depth", encoding="16UC1"), camera("/d435/color")
    infrared = camera("/d435/infra1", encoding="mono8")
    stereo = select_inputs([*STEREO, IMU], Settings())
    assert (stereo.stereo, stereo.pose) == ((LEFT, RIGHT), PoseInput("none", None, IMU.name))
    for settings in (Settings(), Settings().updated({"topics.depth": [depth[0].name]})):
        for pictures, chosen in (([*color, *infrared], color[0]), (infrared, infrared[0])):
            inputs = select_inputs([*depth, *pictures], settings)
            assert (inputs.pose.kind, inputs.camera.image) == ("none", chosen.name)
    assert select(*depth, *infrared).camera is None
    with pytest.raises(InputError, match="only if it has a colour or infrared image"):
        select_inputs(depth, Settings())
