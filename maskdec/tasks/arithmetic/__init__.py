"""Sums, differences and products: their corpus, their working and the cases of their proofs."""
