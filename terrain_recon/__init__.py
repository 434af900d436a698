"""Terrain from a vehicle's sensors."""

__version__ = "0.1.0"
