"""Loads a model and runs it: logits, distributions, scores, traces and generated text."""
