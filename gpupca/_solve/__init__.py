"""From rows to eigenpairs: the Gram operator, the solvers, their costs, and the plan.

Start with `plan.py`, which lists the solvers.
"""
