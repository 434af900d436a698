"""Writes the terrain and converted models as mesh files, and reads vehicles and props from such files."""
