"""The executors, which run tasks on this machine or on a Slurm allocation."""
