# A pumping test: the drawdown in two wells, while a third pumps a confined aquifer.
domain:
  t: [0, 600]                 # minutes
  r: [0.2, 3000]              # metres, from the well's wall to beyond the test's reach
fields:
  s: [t, r]                   # drawdown, in metres
constants:
  rate: 0.6                   # cubic metres a minute
parameters:
  transmissivity: lognormal(log(0.1), 1.5)
  storativity: lognormal(log(1e-3), 1.5)
equations:
  - storativity*s_t = transmissivity*diff(r*s_r, r)/r
conditions:
  - {at: t = 0, holds: s = 0}
  - {at: r = 0.2, holds: -2*pi*r*transmissivity*s_r = rate}
  - {at: r = 3000, holds: s = 0}
observations:                 # a column for each well
  - {file: data.csv, column: near, of: s, coordinates: {r: 30}}
  - {file: data.csv, column: far, of: s, coordinates: {r: 90}}
truth:                        # what the data were simulated from; delete it for your own data
  transmissivity: 0.25
  storativity: 4.0e-4
