"""The settings and options that a user can give, with their defaults, units and ranges."""
