"""What the terrain means for a vehicle."""
