# Chemical engineering: mass loss under a ramp of 10 K a minute, by Arrhenius's law.
domain: {t: [0, 40]}
fields: {m: [t]}
constants: {R: 8.314}
parameters:
  A: loguniform(1e6, 1e20)
  Ea: uniform(80000, 300000)
  char: uniform(0, 0.5)
equations:
  - m_t = -A*exp(-Ea/(R*(400 + 10*t)))*(m - char)
conditions:
  - {at: t = 0, holds: m = 1}
observations:
  - {file: data.csv, column: m}
