"""Canvas: the hand-ins that come from it, and the grades that go back."""
