# @package _global_
# Zhao and Lu's contraction rate, in one dimension, for truths of three smoothnesses.
defaults:
  - override /pde: holder_1d

sweep:
  - pde.constants.beta=2.5,3,4 n=256,2048,16384
