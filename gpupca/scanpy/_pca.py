"""scanpy's calling convention, over `gpupca.fit`. scanpy itself is never imported."""

from __future__ import annotations

import dataclasses
import enum
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np

import gpupca
from gpupca import _options
from gpupca._accuracy.contract import rounding_of
from gpupca._backends import Array, HostArray, namespace, to_host
from gpupca._core.moments import describe
from gpupca._errors import InputError, NonFiniteError, Option
from gpupca._inputs import open_source
from gpupca._io.anndata_source import Annotated, parts_of
from gpupca._options import is_count
from gpupca._rows.dask import is_dask
from gpupca._rows.derived import with_columns
from gpupca._rows.labels import is_instance
from gpupca._rows.layout import Layout
from gpupca._stats.spread import centered_variances, column_summary

DEFAULT_COMPONENTS = 50  # chosen: as scanpy's settings.N_PCS
HIGHLY_VARIABLE = "highly_variable"
SVD_SOLVERS = (None, "auto", "arpack", "covariance_eigh", "full", "lobpcg", "randomized", "tsqr")
SEEDS = 2**31  # chosen: how many there are to draw from a generator


class _Default(enum.Enum):
    """For an argument to which None is a choice."""

    HIGHLY_VARIABLE_IF_MARKED = enum.auto()


class _Result(NamedTuple):
    scores: Array
    components: HostArray
    variance_ratio: HostArray
    variance: HostArray


def pca(
    data: Any,
    n_comps: int | None = None,
    *,
    layer: str | None = None,
    obsm: str | None = None,
    zero_center: bool | None = True,
    svd_solver: str | None = None,
    chunked: bool = False,
    chunk_size: int | None = None,
    random_state: Any = 0,
    rng: Any = None,
    return_info: bool = False,
    mask_var: Any = _Default.HIGHLY_VARIABLE_IF_MARKED,
    use_highly_variable: bool | None = None,
    dtype: Any = "float32",
    key_added: str | None = None,
    copy: bool = False,
    scale: bool = False,
    clip: float | None = None,
    device: str = "auto",
    memory: int | str | None = None,
) -> Any:
    """Principal component analysis of cells, in place of ``scanpy.pp.pca``.

    Parameters
    ----------
    data : AnnData, array or sparse matrix
        Cells by genes. It may be backed. If the call fails, it is left as it was.
    n_comps : int, optional
        By default 50, or one less than the smaller dimension if that is 50 or less.
    layer : str, optional
        Analyse this entry of ``layers``, in place of X.
    obsm : str, optional
        Analyse this entry of ``obsm``, in place of X. The loadings then go to ``uns``.
    zero_center : bool
        If false, a truncated SVD, whose variances are those of its scores.
    svd_solver : str, optional
        Accepted, and not needed: the solver is chosen for the data.
    chunked : bool
        Not needed, since the data is read in batches. As in scanpy, True always centers.
    chunk_size : int, optional
        Accepted, and not needed.
    random_state : int, numpy.random.RandomState or None
        Seeds the iterative solvers.
    rng : int, numpy.random.Generator or anything else that ``default_rng`` takes, optional
        The newer form of `random_state`.
    return_info : bool
        For a matrix, also return the components, variance ratios and variances.
    mask_var : str, array of bool, or None
        The genes to use, or the column of ``var`` that marks them. By default
        ``"highly_variable"``, if there is such a column.
    use_highly_variable : bool, optional
        scanpy's deprecated form of `mask_var`.
    dtype : data type
        Of the scores.
    key_added : str, optional
        The key in ``obsm``, ``varm`` and ``uns``, in place of "X_pca", "PCs" and "pca".
    copy : bool
        Return a changed copy of the AnnData.
    scale : bool
        Divide each gene by its standard deviation. This writes ``var["mean"]`` and
        ``var["std"]`` as ``scanpy.pp.scale`` does, but leaves X as it is. Scale new cells by
        those before ``scanpy.tl.ingest``.
    clip : float, optional
        With ``scale=True``, the largest standardized value: ``max_value`` of that function.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where the work is done, as in `gpupca.fit`.
    memory : int or str, optional
        The most that the fit may allocate, as in `gpupca.fit`.

    Returns
    -------
    None, AnnData, array or tuple
        For an AnnData, None or the copy. For a matrix, the scores, or with `return_info` the
        tuple ``(scores, components, variance_ratio, variance)``.
    """
    if svd_solver not in SVD_SOLVERS:
        raise InputError(Option("svd_solver", svd_solver), " is not one of scanpy's. Leave it out.")
    if key_added is not None and not isinstance(key_added, str):
        raise InputError(Option("key_added", key_added), " is not valid. Give a text.")
    dtype = np.dtype(dtype)
    if dtype.kind != "f":
        raise InputError(Option("dtype", dtype.name), ' cannot hold scores. Give "float32".')
    adata = data if is_instance(data, "anndata", "AnnData") else None
    if adata is not None and copy and adata.isbacked:
        raise InputError(
            "A backed AnnData cannot be copied. Pass adata.to_memory(), or ",
            Option("copy", False),
            ".",
        )
    matrix = _matrix_of(data, adata, layer, obsm)
    mask_var = _mask_argument(adata, obsm, mask_var, use_highly_variable)
    mask = _mask_of(adata, mask_var)

    n_cells, n_genes = np.shape(matrix) if adata is None else matrix.matrix.shape
    smaller = min(n_cells, n_genes if mask is None else int(mask.sum()))
    center = bool(zero_center or chunked)
    model = gpupca.fit(
        matrix,
        _component_count(n_comps, smaller),
        columns=mask,
        center=center,
        scale=scale,
        clip=clip,
        device=device,
        memory=memory,
        seed=_seed(random_state, rng),
    )
    result = _result_of(model, matrix, dtype)
    if adata is None:
        return tuple(result) if return_info else result.scores

    params = {
        "zero_center": zero_center,
        "use_highly_variable": isinstance(mask_var, str) and mask_var == HIGHLY_VARIABLE,
        "mask_var": mask_var,
    }
    for name, value in (("layer", layer), ("obsm", obsm), ("clip", clip)):
        if value is not None:
            params[name] = value
    genes = {}
    if isinstance(scale, _options.FLAG_TYPES) and scale:
        params["scale"] = True
        if obsm is None:
            genes = _gene_statistics(model, matrix, mask, _options.memory(memory))
    target = adata.copy() if copy else adata
    _store(target, result, mask, params, key_added)
    for name, values in genes.items():
        target.var[name] = values
    return target if copy else None


def _matrix_of(data: Any, adata: Any, layer: str | None, obsm: str | None) -> Any:
    if layer is not None and obsm is not None:
        raise InputError("Give ", Option("layer"), " or ", Option("obsm"), ", not both.")
    if adata is None:
        if layer is not None or obsm is not None:
            raise InputError("Only an AnnData has layers and obsm. Pass it, or leave them out.")
        if len(np.shape(data)) != 2:
            raise InputError("Pass an AnnData, or a 2-D matrix of cells by genes.")
        return data.to_numpy() if hasattr(data, "to_numpy") else data
    if layer is None and obsm is None:
        return dataclasses.replace(parts_of(adata, needs_cells=False), genes=None)
    option = Option("layer", layer) if obsm is None else Option("obsm", obsm)
    entries = adata.layers if obsm is None else adata.obsm
    if option.value not in entries:
        raise InputError(option, f" is not in the AnnData, which has {[*entries]}.")
    matrix = entries[option.value]
    return Annotated(matrix.to_numpy() if hasattr(matrix, "to_numpy") else matrix, genes=None)


def _mask_argument(
    adata: Any, obsm: str | None, mask_var: Any, use_highly_variable: bool | None
) -> Any:
    """A column of ``var``, a mask, or None."""
    is_default = isinstance(mask_var, _Default)
    if use_highly_variable is not None:
        if not is_default:
            raise InputError(
                "Give ", Option("mask_var"), " without ", Option("use_highly_variable")
            )
        warnings.warn(
            'use_highly_variable is deprecated. Pass mask_var="highly_variable" or mask_var=None.',
            FutureWarning,
            stacklevel=3,
        )
        mask_var = HIGHLY_VARIABLE if use_highly_variable else None
    elif is_default:
        is_marked = adata is not None and obsm is None and HIGHLY_VARIABLE in adata.var.columns
        mask_var = HIGHLY_VARIABLE if is_marked else None
    if mask_var is not None and obsm is not None:
        raise InputError(Option("mask_var"), " is for genes, and does not apply to an obsm entry.")
    return mask_var


def _mask_of(adata: Any, mask_var: Any) -> HostArray | None:
    if mask_var is None:
        return None
    mask = mask_var
    if isinstance(mask_var, str):
        if adata is None or mask_var not in adata.var.columns:
            raise InputError(
                Option("mask_var", mask_var), " is no column of adata.var. Add it, or give a mask."
            )
        mask = adata.var[mask_var]
    mask = np.asarray(
        mask if hasattr(mask, "to_numpy") or isinstance(mask, list) else to_host(mask)
    )
    if mask.dtype != bool or mask.ndim != 1:
        raise InputError(Option("mask_var"), " must be boolean, with one entry for each gene.")
    return mask


def _component_count(n_comps: Any, smaller: int) -> int:
    if n_comps is None:
        # A user who has scanpy loaded may have changed its default.
        settings = getattr(sys.modules.get("scanpy"), "settings", None)
        return max(1, min(getattr(settings, "N_PCS", DEFAULT_COMPONENTS), smaller - 1))
    if smaller and not (is_count(n_comps, 1) and n_comps <= smaller):
        raise InputError(
            Option("n_comps", n_comps),
            f" is not valid. Give an integer from 1 to {smaller}, the number of cells or of genes "
            "in use, whichever is less.",
        )
    return n_comps


def _seed(random_state: Any, rng: Any) -> int:
    if rng is not None and random_state not in (0, None):
        raise InputError("Give ", Option("rng"), " or ", Option("random_state"), ", not both.")
    given = Option("random_state", random_state) if rng is None else Option("rng", rng)
    seed: Any = 0 if given.value is None else given.value
    if is_count(seed, 0):
        return int(seed)
    if isinstance(seed, np.random.RandomState):
        return int(seed.randint(SEEDS))
    try:
        return int(np.random.default_rng(seed).integers(SEEDS))
    except (TypeError, ValueError) as error:
        raise InputError(
            given, " is no seed. Give a nonnegative integer or a numpy.random.Generator."
        ) from error


def _result_of(model: gpupca.Model, matrix: Any, dtype: np.dtype[Any]) -> _Result:
    scores = model.transform(matrix)
    components = to_host(model.components)
    variance = to_host(model.explained_variance)
    ratio = to_host(model.explained_variance_ratio)
    if not model.center:
        variance, ratio = centered_variances(model._fitted, matrix, scores)
    if is_dask(scores):
        scores = scores.astype(dtype)
    else:
        xp = namespace(scores)
        scores = xp.astype(scores, getattr(xp, dtype.name), copy=False)
    precision = components.dtype
    return _Result(scores, components, ratio.astype(precision), variance.astype(precision))


def _gene_statistics(
    model: gpupca.Model, matrix: Any, mask: HostArray | None, memory: int | None
) -> dict[str, HostArray]:
    """What ``scanpy.pp.scale`` leaves in ``var``: of every gene, and before any clipping."""
    if mask is None and model.center and model.bounds is None:
        return {"mean": np.array(to_host(model.mean)), "std": np.array(to_host(model.scale))}
    source = open_source(matrix, Layout(memory=memory))
    width = source.n_features
    known = np.arange(width)
    try:
        summary = column_summary(source)
    except NonFiniteError:  # the genes that are not in use may hold anything
        known = known[mask]
        summary = column_summary(with_columns(source, known))
    columns = describe(summary, center=True, scale=True, rounding=rounding_of(source.element))
    statistics = {"mean": np.full(width, np.nan), "std": np.full(width, np.nan)}
    statistics["mean"][known] = columns.mean
    statistics["std"][known] = columns.scale
    return statistics


def _store(
    adata: Any, result: _Result, mask: HostArray | None, params: dict[str, Any], key: str | None
) -> None:
    """The scores go first: only they can be of a kind that the AnnData refuses."""
    summary = {"params": params, "variance": result.variance}
    summary["variance_ratio"] = result.variance_ratio
    loadings = result.components.T
    if mask is not None:
        loadings = np.zeros((len(mask), len(result.components)))
        loadings[mask] = result.components.T

    adata.obsm["X_pca" if key is None else key] = result.scores
    if "obsm" in params:  # its columns are not genes
        summary["components"] = loadings
    else:
        adata.varm["PCs" if key is None else key] = loadings
    adata.uns["pca" if key is None else key] = summary
