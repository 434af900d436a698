"""Recordings and messages in; rasters and meshes out."""
