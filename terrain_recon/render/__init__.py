"""Pictures and fly-throughs."""
