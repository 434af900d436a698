#!/bin/bash
# Installs the last commit in each way that docs/install.md names, outside the checkout, and maps with it.
# Needs `uv` on PATH. Give it a Python 3.10: tools/check_installs.sh python3.10 [wheel] [git] [oldest] [aarch64]
set -euo pipefail
unset PYTHONPATH
export ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST
python=$1 ways=${*:2}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone -q "$(dirname "$0")/.." "$work/source"
cd "$work"

new_environment() {
    rm -rf venv
    "$python" -m venv venv
}

map_scans() {
    rm -rf scans && mkdir scans
    venv/bin/python - <<'END'
import numpy as np
for number in range(10):
    points = np.random.default_rng(number).uniform((-9, -9, -1.51, 0), (9, 9, -1.49, 1), (20_000, 4))
    points[:2000, 0], points[:2000, 2] = 9, np.linspace(-1.5, 1, 2000)
    points.astype("<f4").tofile(f"scans/{number}.bin")
END
    venv/bin/terrain-recon build scans -o scans.terrain --overwrite
    venv/bin/terrain-recon export scans.terrain scans.html
}

check_wheel() {
    new_environment
    venv/bin/pip wheel -q --no-deps ./source
    venv/bin/pip install -q ./terrain_recon-*.whl
    map_scans
}

check_git() {
    new_environment
    venv/bin/pip install -q "git+file://$work/source"
    map_scans
}

# Ubuntu 22.04's own packages lie behind the environment's, as with --system-site-packages.
check_oldest() {
    new_environment
    venv/bin/pip install -q --target ubuntu coverage==6.2 scipy==1.8.0 numpy==1.21.5
    echo "$work/ubuntu" >venv/lib/python3.10/site-packages/ubuntu.pth
    uv pip install -q --python venv --resolution lowest-direct "./source[ros,render,cluster]"
    uv pip list -q --python venv | grep -E "^(coverage|numba|numpy|scipy|typer) "
    venv/bin/terrain-recon --help >/dev/null
    TERRAIN_RECON=venv/bin/terrain-recon DISPLAY='' WAYLAND_DISPLAY='' sh source/tools/demo.sh
}

check_aarch64() {
    for choice in "3.10 numpy<2" "3.12 numpy<2" "3.12 numpy"; do
        target=(-q --python "$python" --python-version "${choice% *}" --python-platform aarch64-manylinux_2_35)
        echo "${choice#* }" | uv pip compile "${target[@]}" source/setup.py - >versions.txt
        uv pip compile "${target[@]}" --only-binary :all: versions.txt >/dev/null
    done
}

for way in ${ways:-wheel git oldest aarch64}; do
    "check_$way"
    echo "Passed: $way"
done
