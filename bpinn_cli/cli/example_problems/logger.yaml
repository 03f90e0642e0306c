# A logger's export: a tank's temperature follows the air's, with time stamps and a gap.
domain:
  t: [2026-06-01, 2026-06-08]
time_unit: hour               # in the equations, t counts hours from 1 June
fields:
  water: [t]
inputs:                       # measured series that drive the model
  air: {file: data.csv, coordinates: {t: Date Time}}
parameters:
  lag: lognormal(log(5), 1)
  heating: normal(0, 1)       # degrees an hour
  start: normal(15, 10)
equations:
  - water_t = (air - water)/lag + heating
conditions:
  - {at: t = 0, holds: water = start}
observations:
  - {file: data.csv, column: water, coordinates: {t: Date Time}}
derived:
  excess: heating*lag         # how much warmer than the air it settles
truth:                        # what the data were simulated from; delete it for your own data
  lag: 7
  heating: 0.3
  start: 12
