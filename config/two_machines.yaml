# A robot that sends height maps over a thin link, and a base station that maps them.
# Give this file to both nodes; see docs/robot.md.
/**:
  ros__parameters:
    height_map:
      resolution: 0.1         # m a pixel; both ends must agree

/**/height_mapper:
  ros__parameters:
    height_map:
      size: 300               # pixels a side

/**/terrain_mapper:
  ros__parameters:
    # Naming the sensor keeps the robot's clouds and cameras off the link.
    topics:
      height_map: height_map/compressed
      color_map: color_map/compressed
