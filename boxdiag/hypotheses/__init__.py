"""Contrasts and tests of terms, which every posterior answers in the same way."""
