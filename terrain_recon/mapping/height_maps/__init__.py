"""Fuses height maps into the `HeightCells` of submaps. The rest of mapping sees only `fusion.HeightMapFusion`."""
