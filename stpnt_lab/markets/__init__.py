"""Trading under the same configs, run folders and sweeps as everything else."""
