<?xml version="1.0"?>
<package format="3">
  <name>terrain_recon</name>
  <version>0.1.0</version>
  <description>Unbounded terrain maps from a vehicle's stereo or laser data, on one CPU core</description>
  <maintainer email="maintainers@terrain-recon.example">terrain_recon maintainers</maintainer>
  <license>Apache-2.0</license>
  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
