"""Poses a course's exercises on the live model, and checks and grades their answers."""
