domain: {x: [-1, 1]}
fields: {u: [x]}
parameters: {k: "lognormal(log(0.01), 0.5)"}
equations: [k*u_xx = -u*u_x]
observations: [{column: u, sigma: 0.02, simulate: {n: 600}}]
truth: {k: 0.005, u: tanh(x/(2*k))}
