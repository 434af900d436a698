#!/bin/sh
# Runs some tests of the nodes on the wheels of ROS 2 Kilted. `make test-kilted` calls this.
# Kilted gets a virtual environment of its own, which borrows all but ROS from .venv.
set -eu
cd "$(dirname "$0")/.."
venv=.venv/kilted
site_packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

if [ ! "$venv/installed" -nt tools/pins.txt ]; then
    .venv/bin/python -m venv --clear "$venv"
    # Kilted's wheels have Jazzy's names without "jazzy-". The pins hold those names to Jazzy's versions.
    grep -v '^ros-' tools/pins.txt >"$venv/pins.txt"
    sed 's/^ros-jazzy-/ros-/; /python-cmake-module/d' tools/generator-requirements.txt >"$venv/generator.txt"
    "$venv/bin/pip" install --quiet --no-compile -c "$venv/pins.txt" -r "$venv/generator.txt" \
        'ros-rclpy[fastrtps]>=9,<10' ros-diagnostic-msgs ros-nav-msgs ros-rosgraph-msgs ros-sensor-msgs \
        ros-std-srvs ros-visualization-msgs ros-ament-cmake-ros-core
    "$venv/bin/python" tools/generate_interfaces.py
    printf '%s\n' "$PWD" "$(site_packages .venv)" >"$(site_packages "$venv")/borrowed.pth"
    touch "$venv/installed"
fi
ROS_DISTRO=kilted "$venv/bin/python" -m pytest "$@" \
    test/ros/test_documented_endpoints.py \
    test/ros/test_stored_map.py::test_marker_bytes_are_what_rclpy_reads_and_writes \
    test/ros/test_stored_map.py::test_the_grid_map_is_column_major_from_the_north_east \
    test/ros/test_tf_outputs.py::test_the_terrain_frame_carries_the_correction_and_a_localiser_takes_over \
    test/ros/test_navigation.py::test_the_simulator_obeys_cmd_vel \
    test/ros/test_navigation.py::test_limits_zones_and_pausing_take_effect_at_run_time
