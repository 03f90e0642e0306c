"""Optimisation, factorisations, networks, threads and memory. Nothing here knows a problem."""
