"""The prompts of models that are not decoder-only."""
