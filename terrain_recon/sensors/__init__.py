"""From sensor messages to frames that can be fused."""
