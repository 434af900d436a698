"""Transforms, polygons and curves. Knows nothing of terrain."""
