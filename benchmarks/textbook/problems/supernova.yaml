# Astronomy: Arnett's light curve, powered by nickel and cobalt. Days, solar masses and erg/s.
domain: {t: [0, 120]}
fields: {L: [t]}
parameters:
  nickel: loguniform(0.01, 3)
  diffusion: uniform(3, 60)
definitions:
  heating: nickel*(6.45e43*exp(-t/8.8) + 1.45e43*exp(-t/111.3))
equations:
  - L_t = 2*t/diffusion^2*(heating - L)
conditions:
  - {at: t = 0, holds: L = 0}
observations:
  - {file: data.csv, column: L, noise: lognormal}
