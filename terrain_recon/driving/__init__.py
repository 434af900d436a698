"""Says where a vehicle can drive: traversability, the local costmap, and checks of paths and zones."""
