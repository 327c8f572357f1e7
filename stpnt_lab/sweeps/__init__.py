"""Many runs from one file: a grid, seeds, a tuned learning rate and a matched size."""
