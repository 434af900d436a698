"""Recognises places, and keeps the keyframes where odometry, loop closures and GNSS together put them."""
