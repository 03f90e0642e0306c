# @package _global_
# The same data under the calibrated model, which always uses the PDE.
defaults:
  - paper1

model: calibrated

hydra:
  sweeper:
    params:
      physics.enabled: "true"
