# Spacecraft: a fin that loses its heat by radiation alone. SI units.
domain: {x: [0, 0.5]}
fields: {T: [x]}
constants: {stefan: 5.67e-8, k: 170, thickness: 0.001}
parameters:
  emissivity: uniform(0, 1)
  root: normal(400, 100)
equations:
  - k*thickness*T_xx = 2*emissivity*stefan*T^4
conditions:
  - {at: x = 0, holds: T = root}
  - {at: x = 0.5, holds: T_x = 0}
observations:
  - {file: data.csv, column: T}
