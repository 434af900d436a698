"""What a scan's return is taken for. Only the first two are mapped."""

OTHER, GROUND, REFLECTION, UNUSED = 0, 1, 2, 3
