from glob import glob

from setuptools import find_packages, setup

setup(
    name="terrain_recon",
    version="0.1.0",
    description="Unbounded terrain maps from a vehicle's stereo or laser data, on one CPU core",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["terrain_recon*"]),
    package_data={"terrain_recon": ["py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/terrain_recon"]),
        ("share/terrain_recon", ["package.xml"]),
        ("share/terrain_recon/launch", glob("launch/*.py")),
        ("share/terrain_recon/config", glob("config/*")),
    ],
    entry_points={"console_scripts": ["terrain-recon = terrain_recon.cli.main:main"]},
)
