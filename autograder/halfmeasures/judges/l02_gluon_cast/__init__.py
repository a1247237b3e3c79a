"""Lesson 02's inputs and judges."""
