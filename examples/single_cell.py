"""The scanpy recipe on 700 blood cells: scale, clip and PCA, with the matrix left sparse."""

import numpy as np
import scanpy as sc

import gpupca
from gpupca.scanpy import pca

adata = sc.datasets.pbmc68k_reduced().raw.to_adata()  # normalized and logged counts
sc.pp.highly_variable_genes(adata, n_top_genes=400)

# One call, which fills obsm["X_pca"], varm["PCs"] and uns["pca"] for sc.pp.neighbors and the rest.
pca(adata, 20, scale=True, clip=10)

# scanpy's own two steps, which make the matrix dense, give the same variances.
dense = sc.pp.scale(adata, max_value=10, copy=True)
sc.pp.pca(dense, 20)
difference = np.abs(adata.uns["pca"]["variance"] / dense.uns["pca"]["variance"] - 1).max()
print(f"Largest relative difference from scanpy's variances: {difference:.0e}")

# A model carries the genes, the scaling and the clip over to new cells, in any gene order.
reference = adata[:500]
query = adata[500:, ::-1]
model = gpupca.fit(reference, 20, columns=adata.var["highly_variable"], scale=True, clip=10)
known = model.transform(reference)
new = model.transform(query)

nearest = np.linalg.norm(new[:, None] - known, axis=2).argmin(axis=1)
guesses = reference.obs["bulk_labels"].to_numpy()[nearest]
accuracy = np.mean(guesses == query.obs["bulk_labels"].to_numpy())
print(f"{accuracy:.0%} of {len(new)} new cells have the type of their nearest known cell")
