"""A whole captured program: its kernels, how trials are shared among them, and its results."""
