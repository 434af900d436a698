"""Defines the messages that the pipeline takes, and converts them from and to the CDR bytes of ROS."""
