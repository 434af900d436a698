"""Exports on the map's own cell grid: GeoTIFF, Nav2 maps and height-map PNGs."""
