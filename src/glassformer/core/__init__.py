"""The vocabulary that every other part shares: configs, ops, taps, edits and the KV cache."""
