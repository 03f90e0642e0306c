"""A posterior and randomness, turned into draws. `base` states what every sampler provides."""
