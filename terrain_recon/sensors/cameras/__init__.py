"""Turns depth images and stereo pairs into clouds, and projects places into pictures."""
