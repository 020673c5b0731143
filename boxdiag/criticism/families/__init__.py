"""Checks that look in many places, and are calibrated for that as a whole."""
