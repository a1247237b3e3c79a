"""Lesson 09's inputs and judges."""
