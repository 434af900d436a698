"""A stored map as rasters and meshes."""
