# Epidemiology: an outbreak in a city, seen through its daily new cases.
domain: {t: [0, 150]}
fields: {S: [t], E: [t], I: [t]}
constants: {N: 500000, incubation: 5}
parameters:
  R0: uniform(1, 8)
  infectious: lognormal(log(6), 0.5)
  seeds: loguniform(1, 1000)
  reported: uniform(0, 1)
equations:
  - S_t = -R0/infectious*S*I/N
  - E_t = R0/infectious*S*I/N - E/incubation
  - I_t = E/incubation - I/infectious
conditions:
  - {at: t = 0, holds: [S = N - seeds, E = 0, I = seeds]}
observations:
  - {file: data.csv, column: cases, of: reported*E/incubation, noise: lognormal}
