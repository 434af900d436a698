# DWB in place of regulated pure pursuit. navigation.launch.py reads this after nav2.yaml, with controller:=dwb.
controller_server:
  ros__parameters:
    FollowPath:
      plugin: dwb_core::DWBLocalPlanner
      min_vel_x: 0.0
      max_vel_x: 0.5
      max_speed_xy: 0.5
      max_vel_theta: 0.8
      acc_lim_x: 1.0
      decel_lim_x: -1.0
      acc_lim_theta: 3.0
      decel_lim_theta: -3.0
      vx_samples: 5
      vy_samples: 1
      vtheta_samples: 13
      sim_time: 1.8
      linear_granularity: 0.1
      angular_granularity: 0.1
      xy_goal_tolerance: 0.3
      trans_stopped_velocity: 0.25
      transform_tolerance: 0.3
      publish_evaluation: false
      publish_trajectories: false
      critics: [RotateToGoal, Oscillation, ObstacleFootprint, GoalAlign, PathAlign, PathDist, GoalDist]
      ObstacleFootprint.scale: 0.01
      PathAlign.scale: 32.0
      PathAlign.forward_point_distance: 0.3
      GoalAlign.scale: 24.0
      GoalAlign.forward_point_distance: 0.3
      PathDist.scale: 32.0
      GoalDist.scale: 24.0
      RotateToGoal.scale: 32.0
      RotateToGoal.slowing_factor: 5.0
      RotateToGoal.lookahead_time: -1.0
      forward_prune_distance: 2.0
