<?xml version="1.0" encoding="UTF-8"?>
<!--
  For nodes that send over Wi-Fi or a radio; see docs/robot.md. Each datagram fits one packet, so
  a lost packet costs 1.4 kB and not 64 kB, and what is lost is asked for again within 0.1 s.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <participant profile_name="terrain_recon" is_default_profile="true">
    <rtps>
      <propertiesPolicy>
        <properties>
          <property>
            <name>fastdds.max_message_size</name>
            <value>1400</value>
          </property>
        </properties>
      </propertiesPolicy>
    </rtps>
  </participant>
  <data_writer profile_name="terrain_recon" is_default_profile="true">
    <times>
      <heartbeatPeriod>
        <sec>0</sec>
        <nanosec>100000000</nanosec>
      </heartbeatPeriod>
    </times>
  </data_writer>
</profiles>
