"""Blackboard: the submissions that come from it, and the grades that go back."""
