"""The engine for a whole program, which runs a study for each kernel under one budget."""
