"""Ordinary equations, and those in one space dimension, solved by collocation on local splines."""
