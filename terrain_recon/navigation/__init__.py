"""Where the vehicle and its sensors were: poses, frames, geodesy and heading correction."""
