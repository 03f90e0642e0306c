# Cell biology: fluorescence returns to a bleached stripe 4 µm wide. Seconds and µm.
domain: {t: [0, 40], x: [0, 15]}
fields: {f: [t, x]}
parameters:
  D: loguniform(0.01, 100)
  depth: uniform(0, 1)
equations:
  - f_t = D*f_xx
conditions:
  - {at: t = 0, holds: f = 1 - depth*step(2 - x)}
  - {at: boundary, holds: f_x = 0}
observations:
  - {file: data.csv, column: f}
