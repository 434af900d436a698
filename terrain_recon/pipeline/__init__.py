"""From serialised messages to a map, with no ROS."""
