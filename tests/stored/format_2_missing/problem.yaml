domain: {t: [0, 1], x: [0, 1]}
fields: {u: [t, x]}
parameters: {D: "lognormal(log(0.1), 1)"}
equations: [u_t = D*u_xx]
conditions: [{at: boundary, holds: u = 0}]
observations: [{file: bar.csv, column: u}]
