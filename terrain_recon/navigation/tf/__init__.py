"""Frames and mounts."""
