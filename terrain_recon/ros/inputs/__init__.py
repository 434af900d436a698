"""Finds, subscribes to and queues live topics."""
