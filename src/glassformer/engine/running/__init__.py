"""The runner, which takes token ids through a family's forward pass, and back for gradients."""
