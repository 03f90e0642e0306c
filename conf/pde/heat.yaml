# The heat equation of Sun, Mukherjee and Atchadé, section 4.
domain:
  t: [0, 1]
  x: [0, pi]
fields:
  u: [t, x]
constants:
  rho: 1
parameters:
  theta: normal(0, 1/sqrt(rho))
equations:
  - u_t = theta*u_xx
conditions:
  - at: t = 0
    holds: u = sin(x)
  - at: x = 0
    holds: u = 0
  - at: x = pi
    holds: u = 0
observations:
  - column: u
    sigma: 0.0255
    simulate: {at: interior, layout: random}
truth:
  theta: 0.5
  u: sin(x)*exp(-theta*t)
