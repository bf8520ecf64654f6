"""Run code generation actions on the other nodes of a Slurm allocation."""
