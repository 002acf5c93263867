"""The solvers, none of which imports another; the estimates of their error; and the planner."""
