# Mechanics: a ball on a string, let go from far out, with quadratic drag. SI units.
domain: {t: [0, 30]}
fields: {theta: [t]}
parameters:
  length: uniform(0.2, 2)
  drag: loguniform(0.001, 1)
  start: uniform(0, 1.5)
equations:
  - theta_tt + drag*theta_t*abs(theta_t) + 9.81/length*sin(theta) = 0
conditions:
  - {at: t = 0, holds: [theta = start, theta_t = 0]}
observations:
  - {file: data.csv, column: theta}
