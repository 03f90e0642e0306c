# @package _global_
# The contraction rate at more sizes, in two dimensions too, and on the default budget.
sweep:
  - pde=holder_1d,holder_2d pde.constants.beta=2.5,3,4 n=256,512,1024,2048,4096,8192,16384
