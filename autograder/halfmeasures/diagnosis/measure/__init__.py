"""From ops to evidence, with no framework's op names."""
