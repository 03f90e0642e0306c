# Water quality: Streeter and Phelps's sag of oxygen below an outfall. Days, km and mg/L.
domain: {x: [0, 200]}
fields: {BOD: [x], O2: [x]}
constants: {U: 20, saturation: 9.1}
parameters:
  kd: lognormal(log(0.2), 1)
  ka: lognormal(log(0.8), 1)
  L0: uniform(1, 100)
equations:
  - U*BOD_x = -kd*BOD
  - U*O2_x = ka*(saturation - O2) - kd*BOD
conditions:
  - {at: x = 0, holds: [BOD = L0, O2 = 8]}
observations:
  - {file: data.csv, column: O2}
