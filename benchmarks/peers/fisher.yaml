# Fisher's equation: a colony grows, and spreads as a front.
domain: {t: [0, 8], x: [0, 15]}
fields: {u: [t, x]}
parameters:
  D: lognormal(0, 1)
  r: lognormal(0, 1)
equations:
  - u_t = D*u_xx + r*u*(1 - u)
conditions:
  - {at: t = 0, holds: u = 0.5*exp(-x^2)}
  - {at: boundary, holds: u_x = 0}
observations:
  - {file: data.csv, column: u}
