"""Lesson 04's inputs and judges."""
