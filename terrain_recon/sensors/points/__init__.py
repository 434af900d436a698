"""From a cloud of points to what fusion takes."""
