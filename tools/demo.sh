#!/bin/sh
# Maps a simulated drive through the ROS 2 nodes into out/demo, and shows it growing where RViz can run.
set -e
run=.venv/bin/terrain-recon
out=out/demo
mkdir -p $out

$run simulate $out/drive --overwrite
rate=0
if [ -n "$DISPLAY$WAYLAND_DISPLAY" ] && command -v rviz2 >/dev/null; then
    AMENT_PREFIX_PATH=$RVIZ_AMENT_PREFIX_PATH LD_LIBRARY_PATH=$RVIZ_LD_LIBRARY_PATH \
        rviz2 -d config/terrain.rviz >$out/rviz.log 2>&1 &
    trap "kill $! 2>/dev/null || true" EXIT
    rate=1
fi
$run replay $out/drive -o $out/demo.terrain --overwrite --rate $rate
$run export $out/demo.terrain $out/demo.png
echo "The map is $PWD/$out/demo.terrain, and its picture is $PWD/$out/demo.png"
