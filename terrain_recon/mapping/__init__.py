"""The mapping stage, which fuses posed frames into submaps."""
