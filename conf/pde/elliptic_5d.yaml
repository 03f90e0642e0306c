# The setting of Zhao and Lu in the five-dimensional unit ball.
domain:
  ball: {coordinates: [x1, x2, x3, x4, x5], radius: 1}
fields:
  u: [x1, x2, x3, x4, x5]
definitions:
  A:
    - [2 + x1, 0.5*x2, 0, 0, 0]
    - [0.5*x2, 2 - x1, 0, 0, 0]
    - [0, 0, 1, 0, 0]
    - [0, 0, 0, 1 + x5^2, 0]
    - [0, 0, 0, 0, 1]
  V: 1 + x3^2
observations:
  - column: f
    of: -div(A*grad(u)) + V*u
    sigma: 1
    simulate: {at: interior, layout: random}
  - column: g
    of: u
    sigma: 1
    simulate: {at: boundary, layout: random}
truth:
  u: sin(x1 + x2 + x3) + x4*exp(x5)
