"""Lesson 03's inputs and judges."""
