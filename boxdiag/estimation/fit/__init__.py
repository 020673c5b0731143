"""Algorithms that fit any error model."""
