"""Between text and token ids: tokenizers, the streaming decoder, and users' text files."""
