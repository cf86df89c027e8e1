"""Reads users' text files, and writes files whole or not at all."""
