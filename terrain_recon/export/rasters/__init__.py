"""Writes the exports that lie on the map's own grid of cells: GeoTIFFs, Nav2 maps and PNGs."""
