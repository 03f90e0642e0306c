domain: {t: [0, 2]}
fields: {u: [t]}
parameters: {k: "normal(0, 1)"}
equations: [u_t = -k*u]
conditions: [{at: t = 0, holds: u = 1}]
observations: [{column: u, sigma: 0.02, simulate: {n: 20}}]
truth: {k: 0.7, u: exp(-k*t)}
