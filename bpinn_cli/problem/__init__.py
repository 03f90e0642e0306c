"""A problem file and its data, turned into a validated problem."""
