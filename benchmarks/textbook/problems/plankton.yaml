# Ecology: Rosenzweig and MacArthur's cycles of algae and grazers, over 120 days.
domain: {t: [0, 120]}
fields: {N: [t], P: [t]}
constants: {e: 0.5}
parameters:
  r: lognormal(0, 0.7)
  K: lognormal(log(5), 0.7)
  a: lognormal(0, 0.7)
  H: lognormal(0, 0.7)
  m: lognormal(log(0.2), 0.7)
equations:
  - N_t = r*N*(1 - N/K) - a*N*P/(H + N)
  - P_t = e*a*N*P/(H + N) - m*P
conditions:
  - {at: t = 0, holds: [N = 2, P = 0.5]}
observations:
  - {file: data.csv, column: N, noise: lognormal}
  - {file: data.csv, column: P, noise: lognormal}
