"""3ds Max ASCII scene export (ASE) files, in and out."""
