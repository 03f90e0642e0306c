# A cooling square plate: two space dimensions and time.
domain:
  t: [0, 1]
  x: [0, pi]
  y: [0, pi]
fields:
  u: [t, x, y]
parameters:
  theta: normal(0, 1)
equations:
  - u_t = theta*laplacian(u)
conditions:
  - at: t = 0
    holds: u = sin(x)*sin(y)
  - at: boundary
    holds: u = 0
observations:
  - column: u
    sigma: 0.02
    simulate: {at: interior, layout: random}
truth:
  theta: 0.5
  u: sin(x)*sin(y)*exp(-2*theta*t)
