"""Measures, for each limit of docs/limits.md, the cost just below it and of the refusal past it under a 1 GB cap."""

import argparse
import io
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from made_maps import make_map, make_submaps, store_submaps
from made_messages import START, UNTURNED, cloud_message, compressed_message, ground_points, short_drive, xyz
from made_messages import write_ros2 as write_bag
from memory_cap import capped
from PIL import Image

from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import FrameLinks, PoseReading, RawMessage

SHARES = {"a tenth": 0.1, "below": 0.98, "past": 1.02}
BUILD = "build in -o out.terrain --set pose.fixed=0,0,1.5,0,0,0"
TRAJECTORY = "build bag -o out.terrain --trajectory in"
POSE = "{:.4f} {:.6f} 0.000000 0.000000 0.000000000 0.000000000 0.000000000 1.000000000"


def text(rows: Any, name: str = "in") -> None:
    """Write one row on each line of a file."""
    with Path(name).open("w") as file:
        file.writelines(f"{row}\n" for row in rows)


def site(columns: int = 64, rows: int = 64) -> None:
    """Write a map with two pieces of ground, at opposite corners of so many cells."""
    corners = {(0, 0), ((columns // 64 - 1) * 6.4, (rows // 64 - 1) * 6.4)}
    submaps = [make_submaps(lambda x, y: 0.0, (x + 1, y + 1, x + 5, y + 5))[0] for x, y in corners]
    store_submaps(Path("m.terrain"), submaps)


def ring(count: int) -> list[list[float]]:
    """Return so many corners on a circle of 100 m radius."""
    turns = np.exp(2j * np.pi * np.arange(count) / count) * 100
    return np.c_[turns.real, turns.imag].tolist()


def cloud(count: int) -> str:
    """Write a bag with one cloud of so many points."""
    write_bag(Path("in"), [cloud_message(xyz(ground_points(0, count)), 12)])
    return BUILD


def scan_file(size: int) -> str:
    """Write a PCD file of so many bytes, with 28 fields a point."""
    count = size // 112
    names = " ".join(f"f{number}" for number in range(25))
    points = np.zeros((count, 28), "<f4")
    points[:, :3] = ground_points(0, count)
    Path("in").mkdir()
    with Path("in/0.pcd").open("wb") as file:
        file.write(f"VERSION 0.7\nFIELDS x y z {names}\nSIZE{' 4' * 28}\nTYPE{' F' * 28}\nCOUNT{' 1' * 28}\n".encode())
        file.write(f"WIDTH {count}\nHEIGHT 1\nPOINTS {count}\nDATA binary\n".encode())
        points.tofile(file)
    return BUILD


def image(pixels: int) -> str:
    """Write a bag with one height map of so many pixels, as a PNG."""
    side = int(pixels**0.5)
    png = io.BytesIO()
    Image.fromarray(np.full((side, side), 100, np.uint16)).save(png, "PNG")
    write_bag(Path("in"), [compressed_message(png.getvalue(), "mono16; png")])
    return f"{BUILD} --set topics.height_map=/image --set height_map.resolution={30 / side}"


def message(size: int) -> str:
    """Write a bag with a cloud of so many bytes, compressed in a way that does not say how large it is."""
    plain = cloud_message(xyz(ground_points(0, size // 4096)), 4096)
    packer = zstandard.ZstdCompressor(write_content_size=False)
    write_bag(Path("in"), [RawMessage(plain.topic, plain.type, packer.compress(plain.data), START)])
    return BUILD


def chunk(size: int) -> str:
    """Write a bag with one chunk of so many bytes, which holds a cloud and a message that nobody reads."""
    messages = [cloud_message(xyz(ground_points()), 12), RawMessage("/log", "other/msg/Log", bytes(size), START)]
    write_bag(Path("in"), messages, compression="STORAGE")
    return BUILD


def frames(count: int) -> str:
    """Write a bag whose TF tree is a chain of so many frames."""
    links = (
        PoseReading(START, f"f{n}" if n else "base_link", f"f{n + 1}", np.zeros(3), UNTURNED) for n in range(count)
    )
    drive = short_drive(3)
    write_bag(Path("in"), [*drive[:3], encode("/tf_static", FrameLinks(tuple(links), True)), *drive[3:]])
    return "poses in -o out.tum"


def sensor_range(cells: int) -> str:
    """Write a bag with one cloud that reaches so many cells from the sensor."""
    points = ground_points(0, 120_000)
    points[:, :2] *= np.random.default_rng(0).uniform(1, cells / 40, (len(points), 1))
    write_bag(Path("in"), [cloud_message(xyz(points), 12)])
    return f"{BUILD} --set laser.max_range={cells / 10}"


def parameters(rows: list[str]) -> str:
    """Write a parameter file with these rows for another node."""
    site()
    text(["terrain_mapper: {ros__parameters: {resolution: 0.1}}", "other:", " ros__parameters:", *rows])
    return "check m.terrain --polygon 1,1;2,1;2,2 --config in"


def trajectory(count: int, width: int = 0) -> str:
    """Write a TUM file of so many rows, each padded to `width` characters."""
    write_bag(Path("bag"), short_drive(3))
    text(POSE.format(START / 1e9 + n / 100, n / 100).ljust(width) for n in range(count))
    return TRAJECTORY


def zones(corners: int, padding: int = 0) -> str:
    """Write a GeoJSON polygon of so many corners, with a note of `padding` characters."""
    site()
    shape = {"type": "Polygon", "coordinates": [ring(corners)]}
    text([json.dumps({"type": "Feature", "properties": {"note": "n" * padding}, "geometry": shape})], "in.geojson")
    return "check m.terrain --polygon 1,1;2,1;2,2 --keep-out in.geojson"


def polygon(corners: int) -> str:
    """Write a table of so many corners."""
    site()
    text(f"{x},{y}" for x, y in ring(corners))
    return "check m.terrain --polygon in"


def path(steps: int) -> str:
    """Write a path of so many steps."""
    site()
    text(["x,y,yaw", *(f"{n / 20},{np.sin(n / 400):.4f},{np.cos(n / 400) / 20:.5f}" for n in range(steps))])
    return "check m.terrain --path in"


def coordinate(metres: int) -> str:
    """Check a triangle whose sides are so many metres long."""
    site()
    return f"check m.terrain --polygon 0,0;{metres},0;0,{metres}"


def ase(rows: list[str]) -> str:
    """Write an ASE file with these rows."""
    text(["*3DSMAX_ASCIIEXPORT 200", *rows], "in.ase")
    return "info in.ase"


def ase_mesh(size: int) -> str:
    """Write an ASE file of so many bytes that holds one mesh."""
    count = size // 114
    vertices = (f"*MESH_VERTEX {n:8} {n % 1000:9.4f} {n // 1000:9.4f} {n % 7:9.4f}" for n in range(count))
    faces = (f"*MESH_FACE {n:8}: A: {n:8} B: {n + 1:8} C: {n + 2:8} AB: 1" for n in range(count - 2))
    return ase(["*GEOMOBJECT { *MESH { *MESH_VERTEX_LIST {", *vertices, "} *MESH_FACE_LIST {", *faces, "} } }"])


def ase_family(count: int) -> str:
    """Write an ASE file in which an object has a chain of so many parents."""
    return ase([f'*HELPEROBJECT {{ *NODE_NAME "n{n + 1}" *NODE_PARENT "n{n}" }}' for n in range(count)])


def export(columns: float, rows: float, words: str) -> str:
    """Export a map that spans so many cells, with these arguments."""
    site(int(columns), int(rows))
    return f"export m.terrain {words}"


def hole(cells: int) -> str:
    """Fill a round hole that is nearly so many cells across."""
    make_map(Path("m.terrain"), lambda x, y: np.where(np.hypot(x, y) < cells / 22, np.nan, 0), (-30, -30, 30, 30))
    return f"export m.terrain out.tif --fill-size {cells / 10}"


def region(cells: int) -> str:
    """Read a map that spans so many cells as one region."""
    site(int(cells**0.5), int(cells**0.5))
    return "-c __import__('terrain_recon').open_map('m.terrain').region()"


# Each writes an input of the given size, and returns the command that reads it.
CASES: dict[str, tuple[int, Callable[[int], str]]] = {
    "Points in a cloud": (10_000_000, cloud),
    "Bytes of a scan file": (1_000_000_000, scan_file),
    "Pixels in an image": (50_000_000, image),
    "Bytes of a message": (1 << 30, message),
    "Bytes of a chunk": (1 << 30, chunk),
    "Frames in TF": (10_000, frames),
    "Cells in a sensor's range": (1500, sensor_range),
    "Bytes of a parameter file": (500_000, lambda size: parameters([f"  k{n:06}: 0.1" for n in range(size // 15)])),
    "Values in a parameter file": (100_000, lambda count: parameters([f"  k: [{'1,' * count}]"])),
    "Bytes of a trajectory": (300_000_000, lambda size: trajectory(size // 300, 299)),
    "Rows of a table": (3_000_000, trajectory),
    "Characters in a row": (100_000, lambda width: trajectory(100, width)),
    "Bytes of a GeoJSON file": (30_000_000, lambda size: zones(size // 100, size * 58 // 100)),
    "Corners of a GeoJSON file": (500_000, zones),
    "Corners of a polygon": (500_000, polygon),
    "Steps of a checked path": (600_000, path),
    "Metres of a coordinate": (1_000_000_000, coordinate),
    "Bytes of an ASE file": (300_000_000, ase_mesh),
    "Depth of blocks in an ASE file": (64, lambda depth: ase(["*GROUP {" * depth, "}" * depth])),
    "Parents of an ASE object": (200, ase_family),
    "Cells along a side of a raster": (2**21, lambda cells: export(cells, cells, "out.tif")),
    "Cells of a Nav2 map": (400_000_000, lambda cells: export(cells**0.5, cells**0.5, "out.pgm")),
    "Cells of a 16-bit height PNG": (2**26, lambda cells: export(cells**0.5, cells**0.5, "out.png --layer height")),
    "Cells across a hole": (500, hole),
    "Cells of one region()": (100_000_000, region),
}


def write_case(name: str, share: float, folder: str) -> list[str]:
    """Write the input for a share of a limit into a folder, and return the command that reads it."""
    os.chdir(folder)
    limit, write = CASES[name]
    return write(round(limit * share)).split()


def cost(words: list[str], folder: str, is_capped: bool) -> tuple[str, str]:
    """Run a command, and return its processor time and peak memory as text, and what it printed."""
    command = [sys.executable, *([] if words[0] == "-c" else ["-m", "terrain_recon"]), *words]
    options = capped(1000) if is_capped else {}
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as process:
        said = process.stdout.read().decode() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    failure = ", fails" if status and not is_capped else ""
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB{failure}", said


def main(only: list[str], sizes: list[str]) -> None:
    print(f"| Limit | {' | '.join(sizes)} | Last said |\n{'|---' * (len(sizes) + 2)}|")
    # Another process writes the inputs, as a child's peak memory starts from its parent's.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for name in (name for name in CASES if not only or any(word in name for word in only)):
            costs = []
            for size in sizes:
                with tempfile.TemporaryDirectory() as folder:
                    spent, said = cost(pool.apply(write_case, (name, SHARES[size], folder)), folder, size == "past")
                costs.append(spent)
            print(f"| {name} | {' | '.join(costs)} | {' '.join(said.split())[-250:]} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="WORD", help="of the limits' names")
    parser.add_argument("--sizes", nargs="+", choices=SHARES, default=list(SHARES))
    main(**vars(parser.parse_args()))
