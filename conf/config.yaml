# Every key of `bpinn run`. docs/configuration.md explains them.
defaults:
  - _self_
  - pde: heat
  - optional pde_defaults: ${pde}
  - network: null
  - prior: null
  - sampler: null
  - experiment: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

problem: null
out: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
sweep: []
model: null
default_model: calibrated
solver: auto
errors: auto

n: null
n_boundary: null
noise: null
sigma: null

seed: 0
data_seed: null
chains: 4
draws: null
device: cpu

network:
  name: auto
  depth: null
  width: null
  clip: null

prior:
  name: auto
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

hydra:
  output_subdir: null
  sweep:
    subdir: .
  job:
    chdir: false
  help:
    app_name: bpinn run
    template: |
      Sample a posterior, and write a run folder.

        bpinn run pde=heat noise=0.1 n=5000
        bpinn run problem=FILE
        bpinn run -m pde=heat noise=0.01,0.1 n=500,5000
        bpinn run -m n=500,5000 hydra/launcher=joblib     (or slurm)

      Choices (group=choice):

      $APP_CONFIG_GROUPS
      Keys (key=value), with their defaults:

      $CONFIG
      For Hydra's own flags, such as --cfg job, see --hydra-help.
