"""A solver, a noise model and a sampler, joined into the posterior of a user's problem."""
