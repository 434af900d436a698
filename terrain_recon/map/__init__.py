"""Cells, the graph of tiles, and the map file."""
