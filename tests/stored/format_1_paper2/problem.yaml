domain:
  x:
  - -1
  - 1
fields:
  u:
  - x
constants:
  beta: 3
observations:
- column: f
  of: -laplacian(u) + u
  sigma: 1
  simulate:
    at: interior
    layout: random
- column: g
  of: u
  sigma: 1
  simulate:
    at: boundary
    layout: random
truth:
  u: sum(2^(-j*beta)*cos(2^j*pi*x + j), j, 0, 11)
