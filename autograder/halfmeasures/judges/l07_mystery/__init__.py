"""Lesson 07's inputs and judges, and the generator of its cases."""
