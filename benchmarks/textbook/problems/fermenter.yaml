# Biotechnology: Monod's batch culture on glucose. Hours and g/L.
domain: {t: [0, 16]}
fields: {X: [t], S: [t]}
parameters:
  mu: uniform(0.05, 2)
  Ks: loguniform(0.01, 20)
  Y: uniform(0.05, 1)
  X0: lognormal(log(0.1), 1)
equations:
  - X_t = mu*S/(Ks + S)*X
  - S_t = -mu*S/(Ks + S)*X/Y
conditions:
  - {at: t = 0, holds: [X = X0, S = 20]}
observations:
  - {file: data.csv, column: X}
  - {file: data.csv, column: S}
