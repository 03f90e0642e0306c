# Steady flow through a medium whose conductivity k(x) is unknown, from measurements of the head.
domain:
  x: [0, 1]
fields:
  u: [x]
  k: {of: [x], positive: true}
equations:
  - diff(k*u_x, x) = 0
conditions:
  - at: x = 0
    holds: u = 0
  - at: x = 0
    holds: k*u_x = 1
observations:
  - column: u
    sigma: 0.01
    simulate: {at: interior, layout: random}
truth:
  u: x + sin(2*pi*x)/(4*pi)
  k: 1/(1 + cos(2*pi*x)/2)
