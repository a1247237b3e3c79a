"""Diagnose a Keras model on TensorFlow. Importing any module here imports both."""
