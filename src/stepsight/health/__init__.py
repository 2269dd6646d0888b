"""Checks the curves that a training run logged for faults such as divergence, overfitting and dead units."""
