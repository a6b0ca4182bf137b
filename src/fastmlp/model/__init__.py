"""The data structures of a network, and the formulas that every engine shares."""
