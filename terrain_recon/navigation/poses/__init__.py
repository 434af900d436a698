"""Checked poses, from any source and at any stamp."""
