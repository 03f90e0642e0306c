# A plate with a hole: a hot pipe passes through it, and air cools its edges.
domain:
  x: [0, 0.3]                 # metres
  y: [0, 0.2]
shapes:
  pipe: disc([0.12, 0.1], 0.03)
holes: [pipe]
fields:
  temp: [x, y]
constants:
  conductivity: 1.4           # W/(m K)
  air: 20
parameters:
  water: normal(70, 20)
  film: lognormal(log(10), 1) # W/(m^2 K)
equations:
  - laplacian(temp) = 0
conditions:
  - {at: pipe, holds: temp = water}
  - {at: elsewhere, holds: -conductivity*normal_diff(temp) = film*(temp - air)}
observations:
  - {file: data.csv, column: temp}
derived:
  far_corner: at(temp, x=0.3, y=0)
truth:                        # what the data were simulated from; delete it for your own data
  water: 85
  film: 18
