"""Lets `python -m terrain_recon` stand for `terrain-recon`."""

from terrain_recon.cli.main import main

if __name__ == "__main__":
    main()
