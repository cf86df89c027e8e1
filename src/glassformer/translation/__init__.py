"""Translates a text a sentence at a time, and aligns its words with the source's."""
