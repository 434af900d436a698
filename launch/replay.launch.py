"""Maps a recording. Without RViz it exits at the end."""

from typing import Any

from launch.actions import OpaqueFunction

from launch import LaunchContext, LaunchDescription
from terrain_recon.ros import launching


def start(context: LaunchContext) -> list[Any]:
    is_shown, viewer = launching.viewer(context, ends_launch=True)
    player = launching.player(context, context.launch_configurations["bag"], ends_launch=not is_shown)
    return [*launching.keep_local(context), launching.mapper(context), player, *viewer]


def generate_launch_description() -> LaunchDescription:
    arguments = launching.declare(
        bag=(None, "A rosbag2 folder, an .mcap, .db3 or .bag file, a KITTI raw drive or a folder of scans"),
        output=("", "The map file to write"),
        network=("false", "Let other machines see the topics, the recording's /tf among them"),
        rate=("1.0", "Times real time; 0 is as fast as the mapper goes"),
        loop=("false", "Start again at the end"),
        start=("0", "Where to begin, in seconds"),
        end=("0", "Where to stop, in seconds; 0 is the recording's end"),
    )
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
