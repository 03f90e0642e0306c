# Yang, Meng and Karniadakis (2021), the inverse problem in one dimension: a reaction rate from
# noisy values of the source and of the solution. They use sigma=0.01 and sigma=0.1.
domain:
  x: [-0.7, 0.7]
fields:
  u: [x]
parameters:
  k: normal(0, 1)
observations:
  - column: f
    of: 0.01*u_xx + k*tanh(u)
    sigma: 0.1
    simulate: {at: interior, layout: grid, n: 32}
  - column: u
    sigma: 0.1
    simulate: {at: interior, layout: grid, n: 6}
  - column: g
    of: u
    simulate: {at: boundary, layout: grid, n: 2, sigma: 0.01}
truth:
  k: 0.7
  u: sin(6*x)^3
