"""Makes a first draft from the text of a source file and from what its compiler reports."""
