# Nav2 (Jazzy) on terrain_mapper's costmaps, for a differential drive at 0.5 m/s. navigation.launch.py reads this file.
# The footprint is not here: the costmaps get vehicle.footprint from the mapper, on /terrain/footprint.
bt_navigator:
  ros__parameters:
    global_frame: map
    robot_base_frame: base_link
    odom_topic: /terrain/pose
    transform_tolerance: 0.5
    default_server_timeout: 1000  # ms; the default of 20 gives up on a busy computer
    wait_for_service_timeout: 10000
    bt_loop_duration: 50
    error_code_names: [compute_path_error_code, follow_path_error_code]

controller_server:
  ros__parameters:
    controller_frequency: 10.0
    costmap_update_timeout: 0.3  # s; with expected_update_rate below, how long the robot drives on with no scans
    failure_tolerance: 5.0  # s that it stands and waits for the way to clear, before it tries a recovery
    odom_topic: /terrain/pose
    min_x_velocity_threshold: 0.001
    min_theta_velocity_threshold: 0.001
    enable_stamped_cmd_vel: false
    progress_checker_plugins: [progress_checker]
    goal_checker_plugins: [goal_checker]
    controller_plugins: [FollowPath]
    progress_checker:
      plugin: nav2_controller::SimpleProgressChecker
      required_movement_radius: 0.3
      movement_time_allowance: 20.0
    goal_checker:
      plugin: nav2_controller::SimpleGoalChecker
      xy_goal_tolerance: 0.3
      yaw_goal_tolerance: 0.3
    FollowPath:  # nav2_dwb.yaml replaces this controller
      plugin: nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController
      desired_linear_vel: 0.5
      lookahead_dist: 0.7
      rotate_to_heading_min_angle: 0.35  # It turns on the spot while it still has room to.
      rotate_to_heading_angular_vel: 0.8
      max_angular_accel: 3.0
      use_cost_regulated_linear_velocity_scaling: false
      max_allowed_time_to_collision_up_to_carrot: 1.8
      transform_tolerance: 0.3

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      robot_radius: 1.0  # only until the footprint comes
      footprint_padding: 0.05
      update_frequency: 10.0
      publish_frequency: 1.0
      transform_tolerance: 0.5
      initial_transform_timeout: 86400.0
      rolling_window: true
      width: 8
      height: 8
      resolution: 0.1
      track_unknown_space: false  # The gaps between scan lines are passable. A possible drop is not unknown, but lethal.
      trinary_costmap: false
      plugins: [terrain_layer, obstacle_layer, inflation_layer]
      terrain_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /terrain/costmap
        map_subscribe_transient_local: true
        footprint_clearing_enabled: true
      # The static layer never notices that its source has died. This layer does, and also marks each scan's obstacles.
      # The mapper has already judged heights over the ground, so no limit on altitude may apply.
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        min_obstacle_height: -100000.0
        max_obstacle_height: 100000.0
        observation_sources: obstacles reach
        obstacles:
          topic: /terrain/obstacles
          data_type: PointCloud2
          marking: true
          clearing: false
          expected_update_rate: 0.5  # s; raise it for a sensor of under 5 Hz
          obstacle_max_range: 10.0
          min_obstacle_height: -100000.0
          max_obstacle_height: 100000.0
        reach:
          topic: /terrain/obstacles_reach
          data_type: PointCloud2
          marking: false
          clearing: true
          raytrace_max_range: 10.0
          min_obstacle_height: -100000.0
          max_obstacle_height: 100000.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 1.5
        cost_scaling_factor: 3.0

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      robot_radius: 1.0  # only until the footprint comes
      footprint_padding: 0.05
      update_frequency: 1.0
      publish_frequency: 0.2
      transform_tolerance: 0.5
      initial_transform_timeout: 86400.0  # There is no `map` frame until the robot is found.
      track_unknown_space: true
      trinary_costmap: false
      plugins: [terrain_layer, inflation_layer]
      terrain_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /terrain/global_costmap
        map_subscribe_transient_local: true
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 1.5
        cost_scaling_factor: 2.0
        inflate_unknown: true

planner_server:
  ros__parameters:
    expected_planner_frequency: 1.0
    costmap_update_timeout: 5.0
    planner_plugins: [GridBased]
    GridBased:
      plugin: nav2_navfn_planner::NavfnPlanner
      tolerance: 0.5
      allow_unknown: true  # A goal may lie beyond what has been seen.

behavior_server:
  ros__parameters:
    local_frame: odom
    global_frame: map
    robot_base_frame: base_link
    transform_tolerance: 0.5
    enable_stamped_cmd_vel: false
    max_rotational_vel: 0.8
    behavior_plugins: [spin, backup, wait]
    spin:
      plugin: nav2_behaviors::Spin
    backup:
      plugin: nav2_behaviors::BackUp
    wait:
      plugin: nav2_behaviors::Wait

lifecycle_manager:
  ros__parameters:
    autostart: true
    bond_timeout: 20.0  # s; with the default of 4, a busy computer shuts Nav2 down. A server that exits ends the launch.
    node_names: [controller_server, planner_server, behavior_server, bt_navigator]
