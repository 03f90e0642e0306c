# @package _global_
# The same at more sizes, and in two dimensions too.
sweep:
  - pde=holder_1d,holder_2d pde.constants.beta=2.5,3,4 n=256,512,1024,2048,4096,8192,16384
