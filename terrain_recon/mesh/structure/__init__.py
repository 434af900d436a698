"""Meshes of what stands on or over the ground."""
