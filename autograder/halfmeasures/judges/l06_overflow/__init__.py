"""Lesson 06's inputs and judges."""
