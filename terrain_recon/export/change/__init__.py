"""Finds what changed between two visits to a site."""
