"""Mesh files: the terrain and converted models out, vehicles and props in."""
