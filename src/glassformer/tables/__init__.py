"""Tables as people keep them: plain text, CSV, TSV, JSON Lines, xlsx, Parquet and data frames."""
