"""The labels of a scan's returns. The first two are true returns, so kernels test for `label <= GROUND`."""

NON_GROUND = 0
GROUND = 1
REFLECTION = 2  # A false return from beneath the ground, as a puddle or a glossy floor gives.
UNUSED = 3  # No return, one that is out of range, or one from rain or from the vehicle itself.
