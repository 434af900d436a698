"""The paper's height maps."""
