"""Writes a stored map as files for other programs, and finds the change between two maps."""
