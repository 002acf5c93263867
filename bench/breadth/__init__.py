"""Every interface and option, beside what a user would write instead.

    python -m bench.breadth [--seed N] [--only TEXT ...] [--scale 0.25] [--turns N]

The rival is scikit-learn's default where it does the job, and otherwise a few lines of NumPy.
A file is read for it by the fastest common reader. A seed other than 0 changes every shape.
"""
