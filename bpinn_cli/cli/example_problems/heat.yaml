# Heat in a bar: one end is put in hot water, and three thermometers follow it.
domain:
  t: [0, 1200]                # seconds
  x: [0, 0.3]                 # metres
fields:
  temp: [t, x]
parameters:
  diffusivity: lognormal(log(1e-4), 1)
  bath: normal(70, 20)
equations:
  - temp_t = diffusivity*temp_xx
conditions:
  - {at: t = 0, holds: temp = 20}
  - {at: x = 0, holds: temp = 20 + (bath - 20)*(1 - exp(-t/30))}
  - {at: x = 0.3, holds: temp_x = 0}
observations:
  - {file: data.csv, column: temp}
derived:
  time_constant: 4*0.3^2/(pi^2*diffusivity)
truth:                        # what the data were simulated from; delete it for your own data
  diffusivity: 6.0e-5
  bath: 80
