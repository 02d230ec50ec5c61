"""Benchmarks of tuning a whole program."""
