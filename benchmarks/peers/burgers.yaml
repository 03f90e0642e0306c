# Burgers' equation: a sine wave steepens into a front.
domain: {t: [0, 1], x: [-1, 1]}
fields: {u: [t, x]}
parameters:
  a: normal(0, 2)
  nu: lognormal(log(0.05), 2)
equations:
  - u_t + a*u*u_x = nu*u_xx
conditions:
  - {at: t = 0, holds: u = -sin(pi*x)}
  - {at: boundary, holds: u = 0}
observations:
  - {file: data.csv, column: u}
