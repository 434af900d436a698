"""Bag containers: rosbag2 folders, MCAP, SQLite and ROS 1 files, whole or damaged."""
