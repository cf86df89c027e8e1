"""From what a user passes as a prompt to ids, for each kind of model."""
