"""Sparse autoencoders: their files, their forward pass, and how one is attached to a model."""
