# Neuroscience: Hodgkin and Huxley's potassium gate, clamped at +20 mV for 10 ms and then at -50.
domain: {t: [0, 25]}
fields: {n: [t]}
constants: {EK: -77}
parameters:
  g: lognormal(log(20), 1)
  opening: loguniform(0.001, 1)
  closing: loguniform(0.01, 10)
  n0: uniform(0, 1)
definitions:
  V: 20 - 70*step(t - 10)
equations:
  - n_t = opening*(V + 55)/(1 - exp(-(V + 55)/10))*(1 - n) - closing*exp(-(V + 65)/80)*n
conditions:
  - {at: t = 0, holds: n = n0}
observations:
  - {file: data.csv, column: current, of: g*n^4*(V - EK)}
