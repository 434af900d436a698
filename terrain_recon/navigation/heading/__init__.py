"""The paper's heading correction."""
