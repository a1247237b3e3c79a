"""Lesson 00's inputs and judges."""
