"""The solvers, one to a file. None imports another; `_planner` chooses among them."""
