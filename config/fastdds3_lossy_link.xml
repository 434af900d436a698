<?xml version="1.0" encoding="UTF-8"?>
<!-- fastdds_lossy_link.xml for Fast DDS 3 (Kilted and later). Each version discards a file in the other's spelling. -->
<profiles xmlns="http://www.eprosima.com">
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
      <heartbeat_period>
        <sec>0</sec>
        <nanosec>100000000</nanosec>
      </heartbeat_period>
    </times>
  </data_writer>
</profiles>
