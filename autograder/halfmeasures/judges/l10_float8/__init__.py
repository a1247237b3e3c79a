"""Lesson 10's inputs and judges."""
