"""For whoever writes lessons: build the notebooks from their sources, and verify them."""
