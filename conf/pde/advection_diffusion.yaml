# A wave that drifts and spreads on a ring: two coefficients.
domain:
  t: [0, 1]
  x: [0, 2*pi]
fields:
  u: [t, x]
parameters:
  velocity: normal(0, 1)
  diffusivity: normal(0, 1)
equations:
  - u_t + velocity*u_x = diffusivity*u_xx
conditions:
  - at: t = 0
    holds: u = sin(x)
  - periodic: x
observations:
  - column: u
    sigma: 0.06
    simulate: {at: interior, layout: random}
truth:
  velocity: 0.8
  diffusivity: 0.3
  u: sin(x - velocity*t)*exp(-diffusivity*t)
