"""Builds tf2_msgs and grid_map_msgs, which the ROS wheels lack, into the running virtual environment.

Where that cannot be done it says what is lost and exits with 0, as everything else still works.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

INTERFACES = Path(__file__).parent / "interfaces"
PREFIX = Path(sys.prefix)
WITHOUT_THEM = (
    "The demo and `terrain-recon replay` still work, but a live mapper cannot read TF (set `mounts.<frame>`) "
    "or publish /terrain/grid_map."
)

CMAKE_LISTS = """cmake_minimum_required(VERSION 3.12)
project({name})
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)
rosidl_generate_interfaces({name} {messages} DEPENDENCIES geometry_msgs std_msgs)
ament_package()
"""
PACKAGE_XML = """<package format="3">
  <name>{name}</name>
  <version>0.0.0</version>
  <description>The messages of {name} that terrain_recon uses</description>
  <maintainer email="maintainers@terrain-recon.example">terrain_recon maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
"""


def missing_tools() -> list[str]:
    missing = [program for program in ("cmake", "make", "g++") if not shutil.which(program)]
    return missing if (Path(sysconfig.get_path("include")) / "Python.h").exists() else [*missing, "python3-dev"]


def forget_foreign_include_paths() -> None:
    """The wheels' CMake files name folders of the machine that built them."""
    for file in PREFIX.glob("share/*/cmake/*generator_pyExport.cmake"):
        text = file.read_text()
        if (cleaned := re.sub(r'"[^"\n]*opt/python[^"\n]*"', '""', text)) != text:
            file.unlink()  # it may be a hard link into an installer's cache
            file.write_text(cleaned)


def generate(package: Path) -> None:
    environment = {**os.environ, "AMENT_PREFIX_PATH": str(PREFIX), "CMAKE_PREFIX_PATH": str(PREFIX)}
    options = [f"-DCMAKE_INSTALL_PREFIX={PREFIX}", f"-DPython3_EXECUTABLE={sys.executable}", "-DBUILD_TESTING=OFF"]
    messages = " ".join(f"msg/{file.name}" for file in sorted(package.glob("msg/*.msg")))
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copytree(package, Path(folder) / package.name)
        (source / "CMakeLists.txt").write_text(CMAKE_LISTS.format(name=package.name, messages=messages))
        (source / "package.xml").write_text(PACKAGE_XML.format(name=package.name))
        for words in (["-S", source, "-B", "build", *options], ["--build", "build", "-j2"], ["--install", "build"]):
            subprocess.run(["cmake", *words], cwd=folder, env=environment, check=True, capture_output=True, text=True)


def main() -> None:
    wanted = [package for package in sorted(INTERFACES.iterdir()) if not importlib.util.find_spec(package.name)]
    if wanted and (missing := missing_tools()):
        print(f"Not generating tf2_msgs and grid_map_msgs: install {', '.join(missing)} first. {WITHOUT_THEM}")
        return
    for package in wanted:
        print(f"Generating {package.name}", flush=True)
        forget_foreign_include_paths()
        try:
            generate(package)
        except subprocess.CalledProcessError as error:
            print(f"{error.stderr[-1500:]}\nGenerating {package.name} failed, as shown above. {WITHOUT_THEM}")
            return


if __name__ == "__main__":
    main()
