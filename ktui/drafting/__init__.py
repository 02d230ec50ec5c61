"""Drafts a problem file from a kernel's source. Start reading at `drafter.py`.

`reading` makes a first draft from the source and the compiler, and `observing` corrects that draft
by running the kernel. Whatever neither can know for certain is marked as a guess.
"""
