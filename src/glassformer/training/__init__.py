"""Trains a model from scratch or fine-tunes one. Torch is imported only when that begins."""
