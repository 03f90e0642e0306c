# @package _global_
# The paper asks only that u >= 1. These are its three noisiest settings under two stricter priors.
defaults:
  - paper1

sweep:
  - noise=0.5 n=5000 prior.u=2,4
  - noise=0.25 n=1000,5000 prior.u=2,4
