# The setting of Zhao and Lu: noisy values of the source inside a disc, and of u on its boundary.
domain:
  ball: {coordinates: [x, y], radius: 1}
fields:
  u: [x, y]
definitions:
  A: [[2 + x, 0.5*y], [0.5*y, 2 - x]]
  V: 1 + x^2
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
  u: exp(x)*sin(2*y) + x
