"""Textures meshes from the photos in a map. `texturer.texture_meshes` is the way in."""
