"""The check-up of a recording: what it holds, what would be used, and what is missing."""
