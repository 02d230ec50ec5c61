"""Reading kernel source that a Python file holds as a string, without running the file."""
