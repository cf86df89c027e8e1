"""What neurons and SAE features respond to, over a corpus."""
