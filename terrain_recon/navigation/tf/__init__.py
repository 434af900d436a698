"""Keeps the TF tree, and finds in it the sensors' mounts and the vehicle's poses."""
