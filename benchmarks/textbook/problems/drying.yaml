# Food science: a slice of apple dries on the scales. SI units.
domain: {t: [0, 28800], x: [0, 0.003]}
fields: {M: [t, x]}
constants: {k: 2e-6}
parameters:
  D: loguniform(1e-11, 1e-8)
  Me: uniform(0, 1)
equations:
  - M_t = D*M_xx
conditions:
  - {at: t = 0, holds: M = 5.5}
  - {at: x = 0, holds: M_x = 0}
  - {at: x = 0.003, holds: -D*M_x = k*(M - Me)}
observations:
  - file: data.csv
    column: moisture
    of: integral(M, x, 0, 0.003)/0.003
