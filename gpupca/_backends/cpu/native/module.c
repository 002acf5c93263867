/* The Python binding. It checks the size of every buffer, and releases the GIL around a kernel. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernels.h"

enum { MOST_VIEWS = 16 };

/* The buffers that one call holds. After a failure, a Python exception is set. */
typedef struct {
    Py_buffer views[MOST_VIEWS];
    int count;
} Call;

static void refuse(const char *message) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, message);
}

static Py_buffer *hold(Call *call, PyObject *array, int flags) {
    Py_buffer *view = &call->views[call->count];
    if (PyErr_Occurred() || PyObject_GetBuffer(array, view, flags) < 0) return NULL;
    call->count++;
    return view;
}

static void *hold_sized(Call *call, PyObject *array, ptrdiff_t count, ptrdiff_t bytes, int flags) {
    Py_buffer *view = hold(call, array, flags | PyBUF_ND);
    if (!view) return NULL;
    if (view->itemsize != bytes || view->len / bytes != count)
        refuse("An operand's size does not match the matrix.");
    return view->buf;
}

static const double *hold_optional(Call *call, PyObject *array, ptrdiff_t count) {
    return array == Py_None ? NULL : hold_sized(call, array, count, sizeof(double), 0);
}

static double *hold_output(Call *call, PyObject *array, ptrdiff_t count) {
    return hold_sized(call, array, count, sizeof(double), PyBUF_WRITABLE);
}

static Edits hold_edits(Call *call, PyObject *fields, const Dense *matrix) {
    Edits edits = {0};
    PyObject *codes, *fill, *lower, *upper;
    Py_ssize_t code_count;
    if (fields == Py_None || PyErr_Occurred() ||
        !PyArg_ParseTuple(fields, "nOOOOp", &code_count, &codes, &fill, &lower, &upper,
                          &edits.by_rows))
        return edits;
    const ptrdiff_t length = edits.by_rows ? matrix->rows : matrix->width;
    edits.code_count = code_count;
    edits.codes = hold_sized(call, codes, code_count, sizeof(double), 0);
    edits.fill = hold_sized(call, fill, length, sizeof(double), 0);
    edits.lower = hold_optional(call, lower, length);
    if (edits.lower) edits.upper = hold_sized(call, upper, length, sizeof(double), 0);
    return edits;
}

/* The rows of `count` equal matrices, each of which has column shifts of its own. */
static Dense hold_stack(Call *call, PyObject *fields, ptrdiff_t count) {
    Dense matrix = {0};
    PyObject *values, *column_shift, *row_shift, *factors, *edits;
    int element;
    if (!PyArg_ParseTuple(fields, "OiOOOO", &values, &element, &column_shift, &row_shift, &factors,
                          &edits))
        return matrix;
    Py_buffer *view = hold(call, values, PyBUF_STRIDES);
    if (!view) return matrix;
    if (view->ndim != 2 || element < 0 || element > UINT64 ||
        view->itemsize != element_bytes(element)) {
        refuse("The values are not a matrix of a type that the kernels read.");
        return matrix;
    }
    matrix.values = view->buf;
    matrix.element = element;
    matrix.rows = view->shape[0];
    matrix.width = view->shape[1];
    matrix.row_stride = view->strides[0];
    matrix.column_stride = view->strides[1];
    matrix.column_shift = hold_optional(call, column_shift, count * matrix.width);
    matrix.row_shift = hold_optional(call, row_shift, matrix.rows);
    matrix.factors = hold_optional(call, factors, matrix.rows);
    matrix.edits = hold_edits(call, edits, &matrix);
    if (count < 1 || matrix.rows % count) refuse("The rows are not so many equal matrices.");
    return matrix;
}

static Dense hold_dense(Call *call, PyObject *fields) { return hold_stack(call, fields, 1); }

static int is_index(const Py_buffer *view) { return view->itemsize == 4 || view->itemsize == 8; }

static Csr hold_csr(Call *call, PyObject *fields) {
    Csr matrix = {0};
    PyObject *values_array, *indices_array, *indptr_array, *column_shift, *factors;
    Py_ssize_t rows, width;
    int element;
    if (!PyArg_ParseTuple(fields, "OiOOnnOO", &values_array, &element, &indices_array,
                          &indptr_array, &rows, &width, &column_shift, &factors))
        return matrix;
    Py_buffer *values = hold(call, values_array, PyBUF_ND);
    Py_buffer *indices = hold(call, indices_array, PyBUF_ND);
    Py_buffer *indptr = hold(call, indptr_array, PyBUF_ND);
    if (!values || !indices || !indptr) return matrix;
    if (element < 0 || element > UINT64 || element == FLOAT16 || element == BFLOAT16 ||
        values->itemsize != element_bytes(element) || !is_index(indices) || !is_index(indptr)) {
        refuse("The sparse matrix is not of a type that the kernels read.");
        return matrix;
    }
    matrix.entries = values->len / values->itemsize;
    if (width > INT32_MAX) refuse("The sparse matrix has more columns than the kernels read.");
    if (rows < 0 || width < 0 || indptr->len / indptr->itemsize - 1 != rows ||
        indices->len / indices->itemsize != matrix.entries)
        refuse("The sparse matrix is malformed: the lengths of its arrays do not match.");
    matrix.values = values->buf;
    matrix.indices = indices->buf;
    matrix.indptr = indptr->buf;
    matrix.element = element;
    matrix.rows = rows;
    matrix.width = width;
    matrix.index_bytes = indices->itemsize;
    matrix.indptr_bytes = indptr->itemsize;
    matrix.column_shift = hold_optional(call, column_shift, width);
    matrix.factors = hold_optional(call, factors, rows);
    return matrix;
}

static Pass hold_pass(Call *call, PyObject *fields, ptrdiff_t width) {
    Pass pass = {0};
    PyObject *vectors, *center, *sums, *product;
    int count;
    if (PyErr_Occurred() ||
        !PyArg_ParseTuple(fields, "iOOOO", &count, &vectors, &center, &sums, &product))
        return pass;
    if (count < 0 || count > GROUP) refuse("One pass cannot take that many vectors.");
    pass.count = count;
    pass.vectors = hold_sized(call, vectors, count * width, sizeof(double), 0);
    pass.center = hold_sized(call, center, count, sizeof(double), 0);
    pass.sums = hold_output(call, sums, count);
    pass.product = hold_output(call, product, count * width);
    return pass;
}

static Projection hold_projection(Call *call, PyObject *fields, ptrdiff_t rows, ptrdiff_t width,
                                  int is_double) {
    Projection task = {0};
    PyObject *matrix, *minus, *scores;
    int count;
    if (PyErr_Occurred() || !PyArg_ParseTuple(fields, "iOOO", &count, &matrix, &minus, &scores))
        return task;
    if (count < 1 || width < 1) refuse("There must be at least one column, and one score.");
    const ptrdiff_t bytes = is_double ? sizeof(double) : sizeof(float);
    task.count = count;
    task.matrix = hold_sized(call, matrix, width * count, bytes, 0);
    task.minus = hold_sized(call, minus, count, bytes, 0);
    task.scores = hold_sized(call, scores, rows * count, bytes, PyBUF_WRITABLE);
    return task;
}

static PyObject *finish(Call *call, Status status) {
    while (call->count) PyBuffer_Release(&call->views[--call->count]);
    if (status == NO_MEMORY) PyErr_NoMemory();
    if (status == BAD_INDPTR)
        refuse("The sparse matrix is malformed: its indptr decreases or points outside its data.");
    if (status == BAD_INDEX)
        refuse("The sparse matrix is malformed: a column index is outside its shape.");
    if (status == REPEATED_INDEX)
        refuse("The sparse matrix repeats an entry. Call its sum_duplicates() first.");
    if (status == NOT_CONVERGED)
        PyErr_SetString(PyExc_FloatingPointError, "the eigenvalues did not converge");
    return PyErr_Occurred() ? NULL : Py_BuildValue("");
}

/* Run a kernel if all is well so far, and end the call. */
#define RUN_AND_RETURN(call, kernel)   \
    Status status = DONE;              \
    if (!PyErr_Occurred()) {           \
        Py_BEGIN_ALLOW_THREADS         \
        status = (kernel);             \
        Py_END_ALLOW_THREADS           \
    }                                  \
    return finish(call, status)

/* A converter for PyArg_ParseTuple, from a variant's name. */
static int to_kernels(PyObject *name, void *result) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    const Kernels *kernels = text ? find_kernels(text) : NULL;
    if (!kernels) refuse("This processor cannot run that variant of the kernels.");
    *(const Kernels **)result = kernels;
    return kernels != NULL;
}

static PyObject *is_supported(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name)) return NULL;
    return PyBool_FromLong(find_kernels(name) != NULL);
}

static PyObject *gram(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *sums, *product, *squares, *steps;
    int is_exact;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "O&OpKOOOO", to_kernels, &kernels, &fields, &is_exact, &seed, &sums,
                          &product, &squares, &steps))
        return NULL;
    Call call = {0};
    Dense matrix = hold_dense(&call, fields);
    GramTotals totals;
    totals.sums = hold_output(&call, sums, matrix.width);
    totals.product = hold_output(&call, product, matrix.width * matrix.width);
    totals.squares = hold_output(&call, squares, matrix.width);
    totals.steps = hold_output(&call, steps, matrix.width);
    RUN_AND_RETURN(&call, kernels->gram(&matrix, is_exact, seed, &totals));
}

static PyObject *scatter(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *first, *second;
    int count;
    if (!PyArg_ParseTuple(args, "O&OiOO", to_kernels, &kernels, &fields, &count, &first, &second))
        return NULL;
    Call call = {0};
    Dense matrix = hold_stack(&call, fields, count);
    double *sums = hold_output(&call, first, count * matrix.width);
    double *product = hold_output(&call, second, count * matrix.width * matrix.width);
    RUN_AND_RETURN(&call, kernels->scatter(&matrix, count, sums, product));
}

static PyObject *apply(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *operands;
    int is_double;
    if (!PyArg_ParseTuple(args, "O&OOp", to_kernels, &kernels, &fields, &operands, &is_double))
        return NULL;
    Call call = {0};
    Dense matrix = hold_dense(&call, fields);
    Pass pass = hold_pass(&call, operands, matrix.width);
    RUN_AND_RETURN(&call, is_double ? kernels->apply_double(&matrix, &pass)
                                    : kernels->apply_float(&matrix, &pass));
}

static PyObject *csr_apply(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *operands;
    int is_double;
    if (!PyArg_ParseTuple(args, "O&OOp", to_kernels, &kernels, &fields, &operands, &is_double))
        return NULL;
    Call call = {0};
    Csr matrix = hold_csr(&call, fields);
    Pass pass = hold_pass(&call, operands, matrix.width);
    RUN_AND_RETURN(&call, is_double ? kernels->csr_apply_double(&matrix, &pass)
                                    : kernels->csr_apply_float(&matrix, &pass));
}

static PyObject *project(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *operands;
    int is_double;
    if (!PyArg_ParseTuple(args, "O&OOp", to_kernels, &kernels, &fields, &operands, &is_double))
        return NULL;
    Call call = {0};
    Dense matrix = hold_dense(&call, fields);
    Projection task = hold_projection(&call, operands, matrix.rows, matrix.width, is_double);
    RUN_AND_RETURN(&call, is_double ? kernels->project_double(&matrix, &task)
                                    : kernels->project_float(&matrix, &task));
}

static PyObject *csr_project(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *operands;
    int is_double;
    if (!PyArg_ParseTuple(args, "O&OOp", to_kernels, &kernels, &fields, &operands, &is_double))
        return NULL;
    Call call = {0};
    Csr matrix = hold_csr(&call, fields);
    Projection task = hold_projection(&call, operands, matrix.rows, matrix.width, is_double);
    RUN_AND_RETURN(&call, is_double ? kernels->csr_project_double(&matrix, &task)
                                    : kernels->csr_project_float(&matrix, &task));
}

static PyObject *observe(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *figures;
    if (!PyArg_ParseTuple(args, "O&OO", to_kernels, &kernels, &fields, &figures)) return NULL;
    Call call = {0};
    Dense matrix = hold_dense(&call, fields);
    const ptrdiff_t width = matrix.width;
    double *rows = hold_output(&call, figures, 5 * width);
    RUN_AND_RETURN(&call, kernels->observe(&matrix, &(Observed){rows, rows + width, rows + 2 * width,
                                                                rows + 3 * width, rows + 4 * width}));
}

static PyObject *squares(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *first, *second;
    if (!PyArg_ParseTuple(args, "O&OOO", to_kernels, &kernels, &fields, &first, &second))
        return NULL;
    Call call = {0};
    Dense matrix = hold_dense(&call, fields);
    double *sums = hold_output(&call, first, matrix.width);
    double *diagonal = hold_output(&call, second, matrix.width);
    RUN_AND_RETURN(&call, kernels->squares(&matrix, sums, diagonal));
}

static PyObject *csr_squares(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *fields, *first, *second;
    if (!PyArg_ParseTuple(args, "O&OOO", to_kernels, &kernels, &fields, &first, &second))
        return NULL;
    Call call = {0};
    Csr matrix = hold_csr(&call, fields);
    double *sums = hold_output(&call, first, matrix.width);
    double *diagonal = hold_output(&call, second, matrix.width);
    RUN_AND_RETURN(&call, kernels->csr_squares(&matrix, sums, diagonal));
}

static PyObject *eigenpairs(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *entries, *first, *second;
    int size, count, spare;
    double total;
    if (!PyArg_ParseTuple(args, "O&Oi(iid)OO", to_kernels, &kernels, &entries, &size, &count,
                          &spare, &total, &first, &second))
        return NULL;
    const Wanted wanted = {count, spare, total};
    Call call = {0};
    if (count < 1 || count > size || spare < 0)
        refuse("The matrix does not have that many eigenvalues.");
    const double *matrix = hold_sized(&call, entries, (ptrdiff_t)size * size, sizeof(double), 0);
    double *values = hold_output(&call, first, count);
    double *vectors = hold_output(&call, second, (ptrdiff_t)count * size);
    RUN_AND_RETURN(&call, kernels->eigenpairs(matrix, size, wanted, values, vectors));
}

static PyObject *small_eigh(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    PyObject *entries, *first, *second;
    int count, size;
    if (!PyArg_ParseTuple(args, "O&OiiOO", to_kernels, &kernels, &entries, &count, &size, &first,
                          &second))
        return NULL;
    Call call = {0};
    const ptrdiff_t rows = (ptrdiff_t)count * size;
    const double *matrices = hold_sized(&call, entries, rows * size, sizeof(double), 0);
    double *values = hold_output(&call, first, rows);
    double *vectors = hold_output(&call, second, rows * size);
    RUN_AND_RETURN(&call, kernels->small_eigh(matrices, count, size, values, vectors));
}

static PyObject *peak(PyObject *Py_UNUSED(module), PyObject *args) {
    const Kernels *kernels;
    int is_integer;
    Py_ssize_t rounds;
    if (!PyArg_ParseTuple(args, "O&pn", to_kernels, &kernels, &is_integer, &rounds)) return NULL;
    return PyFloat_FromDouble(kernels->peak(is_integer, rounds));
}

static PyMethodDef methods[] = {
    {"is_supported", is_supported, METH_VARARGS, NULL},
    {"gram", gram, METH_VARARGS, NULL},
    {"scatter", scatter, METH_VARARGS, NULL},
    {"apply", apply, METH_VARARGS, NULL},
    {"csr_apply", csr_apply, METH_VARARGS, NULL},
    {"project", project, METH_VARARGS, NULL},
    {"csr_project", csr_project, METH_VARARGS, NULL},
    {"observe", observe, METH_VARARGS, NULL},
    {"squares", squares, METH_VARARGS, NULL},
    {"csr_squares", csr_squares, METH_VARARGS, NULL},
    {"eigenpairs", eigenpairs, METH_VARARGS, NULL},
    {"small_eigh", small_eigh, METH_VARARGS, NULL},
    {"peak", peak, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_compiled",
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit__compiled(void) { return PyModuleDef_Init(&definition); }
