"""Ways to trade, behind one interface."""

FOREST_LEAVES = (4, 16, 64, 256)
"""The sizes of tree that validation chooses from. A config reads them without loading torch."""
