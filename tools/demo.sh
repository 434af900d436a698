#!/bin/sh
# Maps two simulated drives through the ROS 2 nodes into out/demo, and shows them growing where RViz can run.
set -e
run=${TERRAIN_RECON:-.venv/bin/terrain-recon}
out=out/demo
mkdir -p $out

echo "Simulating height maps over hills, and a lidar's drive round a town."
$run simulate $out/drive --overwrite
$run simulate $out/town_drive --overwrite --clean --terrain town --sensor lidar --intensity --odometry wheels \
    --loop 240 --duration 54 --camera-width 640

rate=0
if [ -n "$DISPLAY$WAYLAND_DISPLAY" ] && command -v rviz2 >/dev/null; then
    AMENT_PREFIX_PATH=$RVIZ_AMENT_PREFIX_PATH LD_LIBRARY_PATH=$RVIZ_LD_LIBRARY_PATH \
        nice rviz2 -d config/terrain.rviz >$out/rviz.log 2>&1 </dev/null &
    rate=1
fi

map() {
    $run replay $out/$1 -o $out/$2.terrain --overwrite --rate $rate
    $run export $out/$2.terrain $out/$2.png
    $run export $out/$2.terrain $out/$2.html
}
map drive demo
map town_drive town
$run render $out/town.terrain -o $out/town_street.png --at 0.3 --height 3 || echo "The view of the street is left out."

echo "In $PWD/$out: demo and town, each as a map (.terrain), a picture (.png) and a web page (.html)."
[ $rate = 0 ] || echo "RViz stays open on the town."
