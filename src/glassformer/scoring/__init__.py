"""Word surprisal for tables, and perplexity for corpora."""
