"""Makes the tiles of the map from the patches over them."""
