"""Where the vehicle really was: each frame's pose, refined."""
