"""Twenty problems from textbooks, in their fields' own units and with broad priors."""
