"""Publishes the map, the costmap, the vehicle's pose and TF. `display.py` explains how they fit together."""
