"""Chooses tokens: by sampling, or by beam search."""
