"""Data loaders, the float32 twin and the convergence rule."""
