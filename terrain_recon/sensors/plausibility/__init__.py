"""Checks the first frames against common sense."""
