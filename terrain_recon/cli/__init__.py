"""The terrain-recon command: one file a command."""
