# A solution on the disc that is beta-smooth and no smoother: two crossed waves at each scale.
domain:
  ball: {coordinates: [x, y], radius: 1}
fields:
  u: [x, y]
constants:
  beta: 3
observations:
  - column: f
    of: -laplacian(u) + u
    sigma: 1
    simulate: {at: interior, layout: random}
  - column: g
    of: u
    sigma: 1
    simulate: {at: boundary, layout: random}
truth:
  u: >-
    sum(sum(2^(-j*beta)*cos(2^j*pi*(x*cos(j + k*pi/2) + y*sin(j + k*pi/2)) + j + k),
    k, 0, 1), j, 0, 11)
