"""Puts frames into the map."""
