"""Writes one HTML file that shows a map in any browser, offline."""
