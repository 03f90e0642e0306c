# Soil mechanics: Terzaghi's clay layer, drained at the top. Years, metres and kPa.
domain: {t: [0, 5], z: [0, 6]}
fields: {p: [t, z]}
parameters:
  cv: loguniform(0.05, 100)
  load: normal(100, 50)
equations:
  - p_t = cv*p_zz
conditions:
  - {at: t = 0, holds: p = load}
  - {at: z = 0, holds: p = 0}
  - {at: z = 6, holds: p_z = 0}
observations:
  - {file: data.csv, column: p}
