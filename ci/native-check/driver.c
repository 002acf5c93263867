/* Checks the plain kernels against their formulas in double, where there is no Python. */
#include <stdio.h>

#include "kernels.h"

enum { ROWS = 301, WIDTH = 37, SIZE = ROWS * WIDTH };

static int failures;
static double numbers[ROWS][WIDTH], B[ROWS][WIDTH], shift[WIDTH], factors[ROWS];

static void expect(const char *what, const double *found, const double *expected, int count,
                   double tolerance) {
    double largest = 0;
    int wrong = 0;
    for (int i = 0; i < count; i++) largest = fmax(largest, fabs(expected[i]));
    for (int i = 0; i < count; i++) wrong += !(fabs(found[i] - expected[i]) <= tolerance * largest);
    if (wrong) fprintf(stderr, "%s: %d of %d values are wrong\n", what, wrong, count);
    failures += wrong != 0;
}

static void store(char *to, Element element, int number) {
    float single = (float)number;
    _Float16 half = (_Float16)single;
    if (element == FLOAT32) memcpy(to, &single, 4);
    else if (element == FLOAT16) memcpy(to, &half, 2);
    else if (element == BFLOAT16) memcpy(to, (char *)&single + 2, 2);
    else memcpy(to, &number, element_bytes(element));
}

static void draw(char *values, const Dense *matrix) {
    Element element = matrix->element;
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < WIDTH; j++) {
            int number = rand() % (element == BOOL ? 2 : 256);
            if (element != BOOL && element != UINT8 && element != UINT16) number -= 128;
            store(values + i * matrix->row_stride + j * matrix->column_stride, element, number);
            numbers[i][j] = number;
            B[i][j] = (number - shift[j]) * factors[i];
        }
    }
}

static void check_gram(const Dense *matrix, int is_exact) {
    double expected[WIDTH * WIDTH] = {0}, product[WIDTH * WIDTH] = {0}, unused[3][WIDTH] = {{0}};
    double(*rows)[WIDTH] = is_exact ? numbers : B;
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < WIDTH; j++)
            for (int k = 0; k < WIDTH; k++) expected[j * WIDTH + k] += rows[i][j] * rows[i][k];
    plain_kernels.gram(matrix, is_exact, 1, &(GramTotals){unused[0], product, unused[1], unused[2]});
    expect("gram", product, expected, WIDTH * WIDTH, is_exact ? 0 : 1e-4);
}

static void check_scatter(void) {
    double expected[WIDTH * WIDTH] = {0}, product[WIDTH * WIDTH], sums[WIDTH];
    Dense matrix = {(char *)numbers, FLOAT64, ROWS, WIDTH, 8 * WIDTH, 8, shift, NULL, factors, {0}};
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < WIDTH; j++)
            for (int k = 0; k < WIDTH; k++) expected[j * WIDTH + k] += B[i][j] * B[i][k];
    plain_kernels.scatter(&matrix, 1, sums, product);
    expect("scatter", product, expected, WIDTH * WIDTH, 1e-13);
}

static void check_squares(const Dense *dense, const Csr *csr) {
    double expected[2][WIDTH] = {{0}}, found[4][WIDTH] = {{0}};
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < WIDTH; j++) {
            expected[0][j] += factors[i] * B[i][j];
            expected[1][j] += B[i][j] * B[i][j];
        }
    }
    plain_kernels.squares(dense, found[0], found[1]);
    plain_kernels.csr_squares(csr, found[2], found[3]);
    for (int i = 0; i < 4; i++) expect("squares", found[i], expected[i % 2], WIDTH, 1e-12);
}

static void check_apply(const Dense *dense, const Csr *csr) {
    enum { COUNT = WIDTH * GROUP };
    double vectors[COUNT];
    double center[GROUP], sums[4][GROUP] = {{0}}, products[4][COUNT] = {{0}};
    for (int i = 0; i < COUNT; i++) vectors[i] = (float)sin(i);
    for (int k = 0; k < GROUP; k++) {
        center[k] = k;
        for (int i = 0; i < ROWS; i++) {
            double score = -factors[i] * center[k];
            for (int j = 0; j < WIDTH; j++) score += B[i][j] * vectors[k * WIDTH + j];
            for (int j = 0; j < WIDTH; j++) products[0][k * WIDTH + j] += score * B[i][j];
            sums[0][k] += factors[i] * score;
        }
    }
    plain_kernels.apply_float(dense, &(Pass){GROUP, vectors, center, sums[1], products[1]});
    plain_kernels.csr_apply_float(csr, &(Pass){GROUP, vectors, center, sums[2], products[2]});
    plain_kernels.csr_apply_double(csr, &(Pass){GROUP, vectors, center, sums[3], products[3]});
    for (int i = 1; i < 4; i++) {
        expect("apply", products[i], products[0], COUNT, i == 3 ? 1e-12 : 1e-5);
        expect("sums of scores", sums[i], sums[0], GROUP, i == 3 ? 1e-12 : 1e-5);
    }
}

static void check_project(const Dense *dense, const Csr *csr) {
    enum { COUNT = 5 };
    double matrix[WIDTH * COUNT], minus[COUNT], scores[3][ROWS * COUNT];
    for (int i = 0; i < WIDTH * COUNT; i++) matrix[i] = sin(i);
    for (int k = 0; k < COUNT; k++) {
        minus[k] = k;
        for (int i = 0; i < ROWS; i++) {
            scores[0][i * COUNT + k] = -minus[k];
            for (int j = 0; j < WIDTH; j++)
                scores[0][i * COUNT + k] += B[i][j] * matrix[j * COUNT + k];
        }
    }
    plain_kernels.project_double(dense, &(Projection){COUNT, matrix, minus, scores[1]});
    plain_kernels.csr_project_double(csr, &(Projection){COUNT, matrix, minus, scores[2]});
    for (int i = 1; i < 3; i++) expect("project", scores[i], scores[0], ROWS * COUNT, 1e-12);
}

/* The matrix min(i, j), for i and j from 1, has known eigenvalues. */
static void check_eigenpairs(void) {
    enum { COUNT = 5 };
    double matrix[WIDTH * WIDTH], values[COUNT], expected[COUNT], vectors[COUNT * WIDTH];
    double images[COUNT * WIDTH] = {0};
    for (int i = 0; i < WIDTH; i++)
        for (int j = 0; j < WIDTH; j++) matrix[i * WIDTH + j] = (1 + fmin(i, j)) / WIDTH;
    plain_kernels.eigenpairs(matrix, WIDTH, (Wanted){COUNT, 0, INFINITY}, values, vectors);
    for (int k = 0; k < COUNT; k++) {
        expected[k] = 0.25 / WIDTH / pow(sin((2 * k + 1) * M_PI / (4 * WIDTH + 2)), 2);
        for (int i = 0; i < WIDTH; i++)
            for (int j = 0; j < WIDTH; j++)
                images[k * WIDTH + i] += matrix[i * WIDTH + j] * vectors[k * WIDTH + j] / values[k];
    }
    expect("eigenvalues", values, expected, COUNT, 1e-5);
    expect("eigenvectors", vectors, images, COUNT * WIDTH, 1e-3);
    double all_values[WIDTH], all_vectors[WIDTH * WIDTH];
    plain_kernels.small_eigh(matrix, 1, WIDTH, all_values, all_vectors);
    expect("small eigenvalues", all_values, expected, COUNT, 1e-13);
}

int main(void) {
    static char values[SIZE * sizeof(float)];
    static int32_t indices[SIZE], indptr[ROWS + 1];
    for (int i = 0; i < SIZE; i++) indices[i] = i % WIDTH;
    for (int i = 0; i <= ROWS; i++) indptr[i] = i * WIDTH;
    for (int i = 0; i < ROWS; i++) factors[i] = 1 + 0.5 * cos(i);
    for (int j = 0; j < WIDTH; j++) shift[j] = 0.3 * (j % 3);
    Csr csr = {numbers, indices, indptr, FLOAT64, ROWS, WIDTH, SIZE, 4, 4, shift, factors};

    for (Element element = FLOAT32; element <= UINT16; element++) {
        ptrdiff_t bytes = element_bytes(element);
        ptrdiff_t strides[2][2] = {{WIDTH * bytes, bytes}, {bytes, ROWS * bytes}};
        for (int order = 0; order < 2; order++) {
            ptrdiff_t *stride = strides[order];
            Dense dense = {values, element, ROWS, WIDTH, stride[0], stride[1], shift, NULL, factors, {0}};
            draw(values, &dense);
            check_gram(&dense, 0);
            check_squares(&dense, &csr);
            check_apply(&dense, &csr);
            check_project(&dense, &csr);
            dense.column_shift = dense.factors = NULL;
            if (bytes == 1) check_gram(&dense, 1);
        }
    }
    check_scatter();
    check_eigenpairs();
    printf("%d checks failed\n", failures);
    return failures != 0;
}
