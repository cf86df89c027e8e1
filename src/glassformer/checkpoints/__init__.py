"""Finds, downloads and reads model folders in the Hugging Face layout. No code in them is run."""
