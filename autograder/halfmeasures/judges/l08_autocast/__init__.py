"""Lesson 08's inputs and judges."""
