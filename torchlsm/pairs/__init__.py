"""Sums over all pairs of two point clouds, on tensors only."""
