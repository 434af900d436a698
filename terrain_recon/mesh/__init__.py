"""Turns tiles into triangles, for exports and for the live mesh."""
