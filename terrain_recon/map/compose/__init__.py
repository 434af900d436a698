"""Makes the tiles of the map from the submaps over them."""
