# Climate: the two-layer energy balance after carbon dioxide is quadrupled. Years, W/m² and K.
domain: {t: [0, 150]}
fields: {T: [t], deep: [t]}
parameters:
  F: normal(7, 2)
  feedback: lognormal(0, 0.7)
  exchange: lognormal(log(0.7), 0.7)
  C: lognormal(log(8), 0.7)
  Cd: lognormal(log(100), 1)
equations:
  - C*T_t = F - feedback*T - exchange*(T - deep)
  - Cd*deep_t = exchange*(T - deep)
conditions:
  - {at: t = 0, holds: [T = 0, deep = 0]}
observations:
  - {file: data.csv, column: T}
  - {file: data.csv, column: imbalance, of: F - feedback*T}
