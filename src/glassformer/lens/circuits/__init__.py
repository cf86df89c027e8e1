"""Gradients, edge attribution, and explanations of one prediction."""
