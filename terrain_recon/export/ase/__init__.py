"""Reads and writes 3ds Max ASCII scene export (ASE) files."""
