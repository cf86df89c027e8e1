"""The vocabulary that every other part shares: shapes, ops, taps, edits, the cache and errors."""
