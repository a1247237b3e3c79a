"""One part for each framework: it records ops, and knows nothing of causes."""
