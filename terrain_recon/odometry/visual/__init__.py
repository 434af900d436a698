"""Visual odometry: the motion of a stereo or depth camera, from features that are tracked in its images."""
