"""The guided search."""

from ktui.search.evolution import Evolution


class Guided(Evolution):
    pass
