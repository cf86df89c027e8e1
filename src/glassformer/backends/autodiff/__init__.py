"""Reverse-mode differentiation for the native and NumPy backends."""
