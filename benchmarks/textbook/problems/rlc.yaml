# Electronics: a series circuit rings after a step of 5 V. SI units.
domain: {t: [0, 2e-4]}
fields: {v: [t]}
constants: {C: 1e-8}
parameters:
  R: loguniform(1, 1000)
  L: loguniform(1e-4, 1e-1)
equations:
  - L*C*v_tt + R*C*v_t + v = 5
conditions:
  - {at: t = 0, holds: [v = 0, v_t = 0]}
observations:
  - {file: data.csv, column: v}
