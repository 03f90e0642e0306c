# A warm bar cools through its two ends. Edit this file to describe your own problem.
# Use any units, as long as the data and the numbers here agree. `bpinn check` shows what was read.

domain:                       # each coordinate's range; t is time
  t: [0, 600]                 # seconds
  x: [0, 0.5]                 # metres

fields:                       # unknown functions, and their arguments
  temp: [t, x]

constants:                    # known numbers
  air: 20
  length: 0.5

parameters:                   # unknown numbers, and their priors
  diffusivity: lognormal(log(1e-4), 1)
  start: normal(50, 30)

equations:                    # temp_xx is short for diff(temp, x, 2)
  - temp_t = diffusivity*temp_xx

conditions:                   # leave out any that you do not know
  - at: t = 0
    holds: temp = air + start*sin(pi*x/length)
  - at: boundary
    holds: temp = air

observations:
  - file: data.csv            # has a column for each coordinate
    column: temp
    # sigma: 0.5              # the noise's sd; inferred when left out
