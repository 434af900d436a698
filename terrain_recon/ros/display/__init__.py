"""What terrain_mapper publishes: one file for each thing shown."""
