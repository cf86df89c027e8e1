"""Recorded taps, and their files."""
