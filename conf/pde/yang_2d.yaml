# Yang, Meng and Karniadakis (2021), the inverse problem in two dimensions. They use sigma=0.01
# and sigma=0.1.
domain:
  x: [-1, 1]
  y: [-1, 1]
fields:
  u: [x, y]
parameters:
  k: normal(0, 1)
observations:
  - column: f
    of: 0.01*laplacian(u) + k*u^2
    sigma: 0.1
    simulate: {at: interior, layout: random, n: 100}
  - column: u
    sigma: 0.1
    simulate: {at: interior, layout: random, n: 100}
  - column: g
    of: u
    simulate: {at: boundary, layout: grid, n: 100, sigma: 0.01}
truth:
  k: 1
  u: sin(pi*x)*sin(pi*y)
