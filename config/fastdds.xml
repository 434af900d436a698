<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS loses best-effort messages that are larger than its 512 kB of shared memory, as most point
  clouds are. Our nodes load this profile unless another is set. Start drivers with it too:
    export FASTRTPS_DEFAULT_PROFILES_FILE=$(ros2 pkg prefix terrain_recon)/share/terrain_recon/config/fastdds.xml
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="terrain_recon" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>true</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
