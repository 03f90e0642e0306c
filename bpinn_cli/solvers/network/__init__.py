"""Fields as physics-informed networks with Gaussian weights."""
