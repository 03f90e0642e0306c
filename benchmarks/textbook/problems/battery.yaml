# Electrochemistry: a cell with two relaxations, drawn on at 2 A for ten minutes. SI units.
domain: {t: [0, 2400]}
fields: {fast: [t], slow: [t]}
parameters:
  R0: lognormal(log(0.02), 1.5)
  R1: lognormal(log(0.02), 1.5)
  R2: lognormal(log(0.02), 1.5)
  C1: lognormal(log(1000), 1.5)
  C2: lognormal(log(20000), 1.5)
definitions:
  I: 2*step(t - 60)*step(660 - t)
equations:
  - fast_t = I/C1 - fast/(R1*C1)
  - slow_t = I/C2 - slow/(R2*C2)
conditions:
  - {at: t = 0, holds: [fast = 0, slow = 0]}
observations:
  - {file: data.csv, column: volts, of: 3.7 - R0*I - fast - slow}
