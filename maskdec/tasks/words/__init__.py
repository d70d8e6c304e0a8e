"""Pairs that read left to right, and the alignment of their letters with their symbols."""
