# A viscous front that travels to the right.
domain:
  t: [0, 1]
  x: [-1, 1]
fields:
  u: [t, x]
parameters:
  a: lognormal(0, 1)
  nu: lognormal(log(0.05), 1)
definitions:
  front: (1 - tanh((x - t/2)/(4*nu))) / (2*a)
equations:
  - u_t + a*u*u_x = nu*u_xx
conditions:
  - at: t = 0
    holds: u = front
  - at: boundary
    holds: u = front
observations:
  - column: u
    sigma: 0.04
    simulate: {at: interior, layout: random}
truth:
  a: 1
  nu: 0.1
  u: front
