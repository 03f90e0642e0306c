// FitzHugh and Nagumo's neuron, with the priors of fitzhugh_nagumo/problem.yaml. That file leaves
// out the initial state and the noise, so they get a flat prior and bpinn's loguniform one.
functions {
  vector rates(real t, vector y, real a, real b, real c) {
    return [c * (y[1] - y[1] ^ 3 / 3 + y[2]), -(y[1] - a + b * y[2]) / c]';
  }
}
data {
  int<lower=2> N;
  array[N] real t;
  vector[N] V, R;
}
parameters {
  real<lower=0, upper=2> a, b;
  real<lower=0.5, upper=8> c;
  real V0, R0;
  real<lower=1e-4 * sd(V), upper=10 * sd(V)> sigma_V;
  real<lower=1e-4 * sd(R), upper=10 * sd(R)> sigma_R;
}
model {
  // The states are near 1, and the noise is 0.2.
  array[N - 1] vector[2] y = ode_rk45_tol(rates, [V0, R0]', t[1], t[2:], 1e-5, 1e-5, 1000, a, b, c);
  target += -log(sigma_V) - log(sigma_R);
  V ~ normal(append_row(V0, to_vector(y[:, 1])), sigma_V);
  R ~ normal(append_row(R0, to_vector(y[:, 2])), sigma_R);
}
