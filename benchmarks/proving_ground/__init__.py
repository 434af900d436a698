"""Simulates drives past hazards of real shapes, with many kinds of sensor. `benchmarks.trials` judges their maps."""
