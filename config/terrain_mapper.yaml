# A parameter file to start from, for the launch files (config:=FILE) and the commands (--config FILE).
# Nothing has to be set: every value here is the default. docs/parameters.md lists them all.
/**:
  ros__parameters:
    resolution: 0.1           # cell size, m
    origin: source            # or first_pose: start at the origin, facing +x

    # Topics are found by type. Name them where there is more than one of a kind.
    # topics:
    #   points: [/lidar/points]
    #   camera: /front/image_raw    # colours the points
    #   pose: /odometry/filtered

    # Sensors that TF does not place: x, y, z (m), roll, pitch, yaw (rad) on the vehicle.
    # mounts:
    #   lidar: [0.3, 0.0, 1.2, 0.0, 0.0, 0.0]

    heading:
      correction: auto        # auto, always or never

    laser:
      max_range: 40.0         # m

    vehicle:
      footprint: [-0.5, 0.5, -0.35, 0.35]   # rear x, front x, right y, left y; m
      max_step: 0.2                         # m

    # These can be changed while the mapper runs, with `ros2 param set`.
    mesh:
      color: camera           # camera, height, slope, step, roughness or traversability
      max_triangles: 500000
      max_bandwidth: 10.0     # MB/s; about 1.0 suits RViz over Wi-Fi
