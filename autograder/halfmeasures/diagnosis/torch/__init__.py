"""Record a PyTorch training loop. Only `watch` imports this, and only for a PyTorch model."""
