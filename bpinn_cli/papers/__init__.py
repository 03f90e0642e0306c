"""The papers' own priors, searches, moves and losses. Only `methods` imports them."""
