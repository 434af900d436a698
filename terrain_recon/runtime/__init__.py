"""Support for running fast: compiling numba kernels, caching them, and setting up the process."""
