model: calibrated
solver: auto
errors: auto
network:
  name: sine
  depth: null
  width: null
  clip: null
prior:
  name: gaussian
  u: 1.0
  rho0: 10000.0
  lambda_w: 1.0
  lambda_s: 2.0
  lambda_b: 1.0
  input_scale: null
  output_scale: null
sampler:
  name: auto
  max_draws: null
  ess: 400
  searches: 12
  fit_steps: 1000
  burn_in: 1000
  thinning: 20
  step_size: null
  block_fraction: 0.001
  batch_size: null
physics:
  enabled: true
  weight: auto
  alpha1: 1.0
  alpha2: 1.0
  collocation: quadrature
  points: 10000
  boundary_points: 128
n: null
n_boundary: null
noise: null
sigma: null
seed: 0
data_seed: null
chains: 2
draws: 20
device: cpu
