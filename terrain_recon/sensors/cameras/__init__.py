"""Depth images and stereo pairs as clouds."""
