"""`tuned.json`: the winners of a whole program, in one small file to commit."""
