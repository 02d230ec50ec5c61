"""Corrects a draft by running its kernel, in a child process that may crash."""
