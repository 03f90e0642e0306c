"""A problem, a network, a prior and quadrature, turned into a posterior."""
