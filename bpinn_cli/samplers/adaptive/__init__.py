"""Sampling paper 2's posterior."""
