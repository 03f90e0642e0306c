# Doses in several subjects: each takes two tablets, and clears the drug at their own rate.
domain:
  t: [0, 36]                  # hours
experiments: subject          # this column splits both files
fields:
  gut: [t]                    # mg
  c: [t]                      # mg/L
parameters:
  ka: lognormal(0, 0.5)
  volume: lognormal(log(40), 0.5)
  typical: lognormal(log(4), 1)
  omega: halfnormal(0.5)
  clearance: {prior: "lognormal(log(typical), omega)", each: true}
equations:
  - gut_t = -ka*gut
  - volume*c_t = ka*gut - clearance*c
conditions:
  - {at: t = 0, holds: [gut = 0, c = 0]}
events:
  - {file: doses.csv, set: gut = gut + amount}
observations:
  - {file: data.csv, column: c, noise: lognormal}
derived:
  typical_half_life: log(2)*volume/typical
truth:                        # what the data were simulated from; delete it for your own data
  ka: 1.2
  volume: 35
  typical: 5
  omega: 0.3
