"""A stored map as files for other programs, and the change between two maps."""
