"""The posterior of networks with Gaussian weights, most of which can be integrated out."""
