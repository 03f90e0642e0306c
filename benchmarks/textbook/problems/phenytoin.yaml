# Pharmacology: saturable elimination after one injection. Hours, mg and litres.
domain: {t: [0, 96]}
fields: {C: [t]}
constants: {dose: 900}
parameters:
  Vmax: lognormal(log(10), 1.5)
  Km: lognormal(log(10), 1.5)
  V: lognormal(log(50), 1)
equations:
  - V*C_t = -Vmax*C/(Km + C)
conditions:
  - {at: t = 0, holds: C = dose/V}
observations:
  - {file: data.csv, column: C, noise: lognormal}
