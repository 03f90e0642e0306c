# Building physics: water creeps into a dry brick, with a diffusivity that grows as it wets.
domain: {t: [0, 120], x: [0, 100]}
fields: {w: [t, x]}
parameters:
  D0: loguniform(0.005, 5)
  n: uniform(2, 9)
equations:
  - w_t = diff(D0*exp(n*w)*w_x, x)
conditions:
  - {at: t = 0, holds: w = 0}
  - {at: x = 0, holds: w = 1}
  - {at: x = 100, holds: w_x = 0}
observations:
  - {file: data.csv, column: w}
