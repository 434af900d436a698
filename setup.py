from glob import glob

from setuptools import find_packages, setup

ROS_WHEELS = ["rclpy[fastrtps]", "diagnostic-msgs", "nav-msgs", "rosgraph-msgs", "sensor-msgs", "std-srvs"]
ROS_WHEELS += ["visualization-msgs"]
X86_LINUX = "sys_platform == 'linux' and platform_machine == 'x86_64'"

setup(
    name="terrain_recon",
    version="0.1.0",
    description="Unbounded terrain maps from a vehicle's stereo or laser data, on one CPU core",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["terrain_recon*"]),
    package_data={"terrain_recon": ["py.typed", "export/web/assets/*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/terrain_recon"]),
        ("share/terrain_recon", ["package.xml"]),
        ("share/terrain_recon/hook", ["resource/commands_on_path.dsv"]),
        ("share/terrain_recon/launch", glob("launch/*.py")),
        ("share/terrain_recon/config", glob("config/*.*")),
    ],
    install_requires=[
        "beautifulsoup4>=4.10",
        "contourpy>=1.0.7",
        "coverage>=7.6.1",  # numba cannot be imported beside an older one, such as Ubuntu installs with colcon
        "laspy[lazrs]>=2.5",
        "lz4>=3.1",
        "mcap>=1.2",
        "natsort>=8",
        "numba>=0.59,<0.69",  # runtime/ uses its private interfaces; test each new release before allowing it
        "numpy>=1.24",
        "opencv-python-headless>=4.8",
        "pillow>=10.1",
        "pypcd4>=1.4",
        "pyproj>=3.7",  # newer than Ubuntu's, which warns in a virtual environment that its data is missing
        "pyyaml>=6",
        "rasterio>=1.3",
        "rich>=13",
        "rosbags>=0.10.11",
        "scipy>=1.10",
        "shapely>=2",
        "transforms3d>=0.4.2",
        "trimesh>=4.6",
        "typer>=0.16",
        "zstandard>=0.21",
    ],
    extras_require={
        # Only for machines with no ROS 2: these wheels would shadow a real install.
        "ros": [f"ros-jazzy-{name}" for name in ROS_WHEELS],
        "render": [
            "imageio-ffmpeg>=0.5",
            "matplotlib>=3.6",
            f"open3d-cpu>=0.19; {X86_LINUX}",
            "open3d>=0.18; sys_platform != 'linux' or platform_machine != 'x86_64'",
        ],
        "cluster": ["dask[distributed]>=2024.1"],
        "test": [
            "hypothesis",
            "import-linter",
            "mypy",
            "playwright",
            "psutil",
            "pytest",
            "pytest-xdist>=3.8",
            "ruff",
            "types-pyyaml",
        ],
    },
    entry_points={
        "console_scripts": [
            "terrain-recon = terrain_recon.cli.main:main",
            "terrain_mapper = terrain_recon.ros.main:terrain_mapper",
            "bag_player = terrain_recon.ros.main:bag_player",
            "height_mapper = terrain_recon.ros.main:height_mapper",
            "pose_corrector = terrain_recon.ros.main:pose_corrector",
            "simulator = terrain_recon.ros.main:simulator",
        ]
    },
)
