// Lotka and Volterra's equations, with the priors and the noise of lynx_hare/problem.yaml.
functions {
  vector rates(real t, vector y, real alpha, real beta, real gamma, real delta) {
    return [(alpha - beta * y[2]) * y[1], (delta * y[1] - gamma) * y[2]]';
  }
}
data {
  int<lower=2> N;
  array[N] real t;
  vector<lower=0>[N] hare, lynx;
}
parameters {
  real<lower=0> alpha, beta, gamma, delta, hare0, lynx0, sigma_hare, sigma_lynx;
}
model {
  // The populations are tens, measured to 25%, so these tolerances are ample.
  array[N - 1] vector[2] y = ode_rk45_tol(rates, [hare0, lynx0]', t[1], t[2:], 1e-5, 1e-3, 500,
                                          alpha, beta, gamma, delta);
  {alpha, gamma} ~ normal(1, 0.5);
  {beta, delta} ~ normal(0.05, 0.05);
  {hare0, lynx0} ~ lognormal(log(10), 1);
  {sigma_hare, sigma_lynx} ~ lognormal(-1, 1);
  hare ~ lognormal(log(append_row(hare0, to_vector(y[:, 1]))), sigma_hare);
  lynx ~ lognormal(log(append_row(lynx0, to_vector(y[:, 2]))), sigma_lynx);
}
