<!-- The behaviour tree for a goal. navigation.launch.py gives it to bt_navigator.
     Nav2's own tree abandons the goal when scans pause for a moment. With this one, the robot stops, waits and drives on.
     It never clears a costmap, because the mapper keeps both up to date. -->
<root BTCPP_format="4" main_tree_to_execute="DriveToGoal">
  <BehaviorTree ID="DriveToGoal">
    <RecoveryNode number_of_retries="20">
      <PipelineSequence>
        <RateController hz="1.0">
          <ComputePathToPose goal="{goal}" path="{path}" planner_id="GridBased" error_code_id="{compute_path_error_code}"/>
        </RateController>
        <FollowPath path="{path}" controller_id="FollowPath" error_code_id="{follow_path_error_code}"/>
      </PipelineSequence>
      <ReactiveFallback>
        <GoalUpdated/>
        <Fallback>
          <!-- The robot moves to free itself only when its way is blocked, and never when it is blind. -->
          <Sequence>
            <WouldAControllerRecoveryHelp error_code="{follow_path_error_code}"/>
            <RoundRobin>
              <Wait wait_duration="1.0"/>
              <BackUp backup_dist="0.3" backup_speed="0.15" error_code_id="{backup_error_code}"/>
              <Spin spin_dist="0.8" error_code_id="{spin_error_code}"/>
            </RoundRobin>
          </Sequence>
          <Wait wait_duration="1.0"/>
        </Fallback>
      </ReactiveFallback>
    </RecoveryNode>
  </BehaviorTree>
</root>
