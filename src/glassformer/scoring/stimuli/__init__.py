"""From a table's rows to the texts that a model reads."""
