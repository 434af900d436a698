"""Composes the tiles of the map from the submaps over them. `steps` shows the whole algorithm."""
