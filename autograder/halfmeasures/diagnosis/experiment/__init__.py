"""Find a fix by running the work again with changes. Nothing here knows a framework."""
