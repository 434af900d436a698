"""Bags and data sets, as streams of messages."""
