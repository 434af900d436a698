"""Settings: the only place for defaults, units and ranges."""
