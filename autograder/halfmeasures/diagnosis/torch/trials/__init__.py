"""`find_fix` for PyTorch: run the work with changes, observe it, and put everything back."""
