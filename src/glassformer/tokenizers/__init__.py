"""Between text and token ids: tokenizers, chat templates and the streaming decoder."""
