"""Statistics around the fit: imputation, outliers, rotation and parallel analysis."""
