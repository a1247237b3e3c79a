"""Lesson 01's inputs and judges."""
