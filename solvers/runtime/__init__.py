"""What every engine runs on: limits, the clock, threads, child processes and compiled kernels."""
