"""Perplexity of corpora: documents, the journal, and Dask."""
