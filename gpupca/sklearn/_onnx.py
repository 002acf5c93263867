"""An estimator's `transform` as nodes of an ONNX graph. Only skl2onnx calls this."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpupca._errors import InputError
from gpupca._model import deploy
from gpupca._model.fitted import Fitted


class Exported(NamedTuple):
    fitted: Fitted
    n_components: int


def set_output_type(exported: Exported, operator: Any) -> None:
    """As for scikit-learn's own estimators: float64 scores for float64 rows, and else float32."""
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

    rows = _only_input(operator)
    kind = DoubleTensorType if isinstance(rows.type, DoubleTensorType) else FloatTensorType
    operator.outputs[0].type = kind([rows.get_first_dimension(), exported.n_components])


def convert(exported: Exported, scope: Any, operator: Any, container: Any) -> None:
    """``(X - shift) @ weight.T + bias``, in float32 only if that keeps the scores' digits."""
    from skl2onnx.algebra.onnx_ops import OnnxAdd, OnnxCast, OnnxMatMul, OnnxSub
    from skl2onnx.common.data_types import FloatTensorType, guess_proto_type
    from skl2onnx.proto import onnx_proto

    fitted, k = exported
    rows = _only_input(operator)
    is_narrow = isinstance(rows.type, FloatTensorType) and deploy.suits_float32(fitted)
    dtype = np.float32 if is_narrow else np.float64
    working_type = onnx_proto.TensorProto.FLOAT if is_narrow else onnx_proto.TensorProto.DOUBLE
    terms = {name: values.astype(dtype) for name, values in deploy.terms_of(fitted).items()}
    opset = {"op_version": container.target_opset}

    shifted = OnnxSub(OnnxCast(rows, to=working_type, **opset), terms["shift"], **opset)
    products = OnnxMatMul(shifted, terms["weight"][:k].T.copy(), **opset)
    scores = OnnxAdd(products, terms["bias"][:k], **opset)
    output_type = guess_proto_type(operator.outputs[0].type)
    OnnxCast(scores, to=output_type, output_names=operator.outputs, **opset).add_to(
        scope, container
    )


def _only_input(operator: Any) -> Any:
    if len(operator.inputs) != 1 or len(operator.inputs[0].type.shape) != 2:
        raise InputError(
            "The estimator takes one matrix, of rows by features. Give skl2onnx one 2-D input, or "
            "join the columns first with a ColumnTransformer."
        )
    return operator.inputs[0]
