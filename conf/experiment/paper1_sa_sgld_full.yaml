# @package _global_
# The paper's own sampler at its own length: every 20th of 200,000 iterations.
defaults:
  - paper1
  - override /sampler: sa_sgld

chains: 2
draws: 10000
