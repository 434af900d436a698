"""Plays a recording into the nodes with nothing lost."""
