"""A course's file: its opening prompt, its examples and its exercises."""
