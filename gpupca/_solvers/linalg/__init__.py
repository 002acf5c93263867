"""What the solvers share: passes over the data, and eigensolvers."""
