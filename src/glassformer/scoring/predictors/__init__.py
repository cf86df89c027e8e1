"""What a model is shown of a text when it predicts each token, and what it predicts."""
