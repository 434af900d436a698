"""Checks the given poses, from any source, and interpolates them to any stamp."""
