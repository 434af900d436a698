"""Triangles from tiles: triangulation, level of detail and shading."""
