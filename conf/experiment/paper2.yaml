# @package _global_
# Zhao and Lu's contraction rate in one dimension, for three smoothnesses, on a capped budget.
defaults:
  - override /pde: holder_1d

sweep:
  - pde.constants.beta=2.5,3,4 n=256,2048,16384
chains: 2
sampler:
  searches: 4
  max_draws: 1000
