"""Renders maps as pictures and fly-throughs."""
