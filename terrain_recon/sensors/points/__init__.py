"""Prepares a point cloud for fusion. `scan` shows the steps."""
