# Physiology: Bergman's minimal model after a glucose injection. Minutes and mg/dL.
domain: {t: [0, 180]}
fields: {G: [t], X: [t]}
constants: {Gb: 90}
parameters:
  SG: lognormal(log(0.02), 1)
  SI: lognormal(log(5e-4), 1.5)
  p2: lognormal(log(0.03), 1)
  G0: normal(280, 50)
definitions:
  insulin: 120*exp(-t/25)
equations:
  - G_t = -(SG + X)*G + SG*Gb
  - X_t = p2*(SI*insulin - X)
conditions:
  - {at: t = 0, holds: [G = G0, X = 0]}
observations:
  - {file: data.csv, column: G}
