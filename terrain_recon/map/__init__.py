"""The map: submaps of voxels, the tiles that are composed from them, and the file that stores them."""
