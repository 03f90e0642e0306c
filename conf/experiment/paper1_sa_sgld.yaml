# @package _global_
# The paper's own sampler, on the four settings of its Figures 1 and 3.
# It is capped at 1,000 iterations.
defaults:
  - paper1_sa_sgld_full

sweep:
  - noise=0.1 n=500,1000,5000,10000
draws: 200
sampler:
  burn_in: 500
  thinning: 5
