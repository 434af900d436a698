"""Chooses the topics that feed the map."""
