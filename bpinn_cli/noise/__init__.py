"""Predictions and data into a likelihood, simulated data and checks."""
