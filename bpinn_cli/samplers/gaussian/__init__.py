"""Sampling networks with Gaussian weights, most of which can be integrated out."""
