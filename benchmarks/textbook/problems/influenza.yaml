# Virology: infection limited by its target cells, seen as the titre's logarithm. Days.
domain: {t: [0, 9]}
fields: {T: [t], I: [t], V: [t]}
constants: {c: 4}
parameters:
  beta: loguniform(1e-7, 1e-3)
  p: loguniform(1e-4, 1)
  delta: lognormal(log(2), 0.7)
equations:
  - T_t = -beta*T*V
  - I_t = beta*T*V - delta*I
  - V_t = p*I - c*V
conditions:
  - {at: t = 0, holds: [T = 4e8, I = 0, V = 0.1]}
observations:
  - {file: data.csv, column: titre, of: log(V)/log(10)}
