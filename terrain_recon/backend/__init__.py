"""The back end: it keeps the keyframes where odometry, loop closures and GNSS together put them.

Start with `backend.py`, which cuts the drive into keyframes, and `keyframe_processor.py`, which processes each of them.

- A *session* is one unbroken drive. Its keyframes share a *local frame*, in which odometry gives smooth poses.
- A *keyframe* stands for about 10 m of a session. Its *correction* is map_from_local, and is all that the back end
  ever changes. Submaps and the trajectory stay in the local frame, and follow their keyframe's correction.
- A *keyframe cloud* is a thinned cloud of what a keyframe saw, by which its place is recognised later.
- A *hidden* keyframe is stored but not shown, because its session has not been found in the map.
"""
