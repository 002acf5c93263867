"""Fit scikit-learn's 1,797 images of handwritten digits, and print what was found."""

from sklearn.datasets import load_digits

import gpupca

model = gpupca.fit(load_digits().data, 0.8)
print(model.report, model, sep="\n\n")
