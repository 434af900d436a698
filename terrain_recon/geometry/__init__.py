"""Transforms, polygons and curves. Nothing here knows of terrain."""
