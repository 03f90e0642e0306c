# Semiconductors: a depth profile of boron after an hour in the furnace. Seconds and cm.
domain: {t: [0, 3600], x: [0, 2e-4]}
fields: {C: [t, x]}
parameters:
  D: loguniform(1e-15, 1e-11)
  surface: loguniform(1e18, 1e22)
equations:
  - C_t = D*C_xx
conditions:
  - {at: t = 0, holds: C = 1e15}
  - {at: x = 0, holds: C = surface}
  - {at: x = 2e-4, holds: C_x = 0}
observations:
  - {file: data.csv, column: C, noise: lognormal}
