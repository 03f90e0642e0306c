# @package _global_
# The 11 settings of Sun, Mukherjee and Atchadé's Tables 1 and 2, with and without the PDE.
sweep:
  - noise=0.5 n=5000
  - noise=0.25 n=1000,5000
  - noise=0.1 n=500,1000,5000,10000
  - noise=0.01 n=50,500,1000,5000

hydra:
  sweeper:
    params:
      physics.enabled: true,false
