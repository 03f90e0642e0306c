"""Paper 2: elliptic equations from noisy source and boundary data, by an adaptive network."""
