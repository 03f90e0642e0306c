# An epidemic's counts: new cases each week, in a town of 20,000.
domain:
  t: [0, 112]                 # days
fields:
  S: [t]
  I: [t]
constants:
  N: 20000
parameters:
  R0: lognormal(log(2), 0.5)
  infectious_days: lognormal(log(5), 0.3)
  first_cases: lognormal(log(10), 1)
equations:
  - S_t = -R0/infectious_days*S*I/N
  - I_t = (R0*S/N - 1)*I/infectious_days
conditions:
  - {at: t = 0, holds: [S = N - first_cases, I = first_cases]}
observations:                 # since is a column of the file: the day of the count before
  - {file: data.csv, column: cases, of: "at(S, t=since) - S", noise: poisson}
derived:
  share_infected: 1 - at(S, t=112)/N
truth:                        # what the data were simulated from; delete it for your own data
  R0: 1.8
  infectious_days: 5
  first_cases: 8
