"""The public `Prior`, and the matching of its names to a design's columns."""
