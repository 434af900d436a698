"""The command `terrain-recon compile`."""


def compile() -> None:
    """Compile the numerical code now, so that the first map does not wait for it."""
    from terrain_recon.config.vehicle import VehicleSettings
    from terrain_recon.driving.traversability import read_layers
    from terrain_recon.map.graph import TileGraph
    from terrain_recon.mesh.live import warm_up_mesh
    from terrain_recon.pipeline.warm_up import warm_up_kernels
    from terrain_recon.runtime.kernel_cache import writable_folder

    warm_up_kernels()
    warm_up_mesh()
    read_layers(TileGraph(1.0), 0, 0, 8, 8, VehicleSettings())
    print(f"The kernels are compiled, and cached in {writable_folder()}.")
