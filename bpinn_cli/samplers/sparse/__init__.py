"""Sampling networks in which nearly every weight is off."""
