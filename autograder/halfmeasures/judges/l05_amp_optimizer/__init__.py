"""Lesson 05's inputs and judges."""
