"""Paper 1: PDE coefficients from noisy measurements, by a spike-and-slab network."""
