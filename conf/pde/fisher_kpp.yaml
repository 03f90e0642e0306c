# An invading population: Ablowitz and Zeppetella's travelling wave.
domain:
  t: [0, 4]
  x: [-8, 12]
fields:
  u: [t, x]
parameters:
  D: lognormal(log(0.5), 1)
  r: lognormal(log(0.5), 1)
definitions:
  wave: (1 + exp(x*sqrt(r/(6*D)) - 5*r*t/6))^-2
equations:
  - u_t = D*u_xx + r*u*(1 - u)
conditions:
  - at: t = 0
    holds: u = wave
  - at: boundary
    holds: u = wave
observations:
  - column: u
    sigma: 0.04
    simulate: {at: interior, layout: random}
truth:
  D: 1
  r: 1
  u: wave
