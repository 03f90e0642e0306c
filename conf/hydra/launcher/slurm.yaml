# Job arrays. Set the rest on the command line, as in hydra.launcher.partition=short.
defaults:
  - submitit_slurm

cpus_per_task: 1
mem_gb: 4
timeout_min: 240
# A job that reaches its time limit is requeued, and goes on from its checkpoint.
max_num_timeout: 20
stderr_to_stdout: true
additional_parameters:
  requeue: true
