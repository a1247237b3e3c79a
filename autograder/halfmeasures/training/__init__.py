"""The data, and the means to train on it and observe the run."""
