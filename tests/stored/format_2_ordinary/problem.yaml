domain: {t: [0, 6]}
fields: {u: [t]}
parameters: {k: "lognormal(0, 1)"}
equations: [u_t = -k*u]
events: [{times: [3], set: u = u + 3}]
observations: [{file: doses.csv, column: u}]
derived: {exposure: "integral(u, t, 0, 6)"}
