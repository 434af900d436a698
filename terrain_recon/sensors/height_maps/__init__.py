"""Height maps and colour maps: images of the terrain from above that move with the vehicle (Baek and others, 2010)."""
