"""The tile graph, fusion into it, and its file."""
