"""Scoring boxes against the truth."""
