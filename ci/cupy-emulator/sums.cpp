// Matrix products that add up their terms as a card does. README.md describes the two models.
#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <vector>

// Steps count elements.
template <class Real> struct Matrix {
    Real* data;
    long rows, columns, row_step, column_step;

    Real& at(long i, long j) const { return data[i * row_step + j * column_step]; }
    Real or_zero(long i, long j) const { return i < rows && j < columns ? at(i, j) : 0; }
};

// The result is made in tiles of ROWS x LANES, from DEPTH terms at a time.
constexpr int ROWS = 4;
constexpr int DEPTH = 256;  // a multiple of every group

// One fused multiply-add after another, each rounded to nearest.
template <class Real> struct Chain {
    static constexpr int LANES = 64 / sizeof(Real);
    typedef Real Lanes __attribute__((vector_size(32), aligned(sizeof(Real))));
    using Total = Real;
    template <int WIDTH> struct Terms { Real values[DEPTH][WIDTH]; };

    template <int WIDTH> void set(Terms<WIDTH>& terms, int k, int j, Real value) const {
        terms.values[k][j] = value;
    }

    void add(Total (&totals)[ROWS][LANES], const Terms<ROWS>& a, const Terms<LANES>& b,
             int depth) const {
        auto& stored = reinterpret_cast<Lanes(&)[ROWS][2]>(totals);
        Lanes sums[ROWS][2];
        std::copy_n(stored[0], 2 * ROWS, sums[0]);
        for (int k = 0; k < depth; k++) {
            const Lanes* right = reinterpret_cast<const Lanes*>(b.values[k]);
            for (int i = 0; i < ROWS; i++) {
                sums[i][0] += a.values[k][i] * right[0];
                sums[i][1] += a.values[k][i] * right[1];
            }
        }
        std::copy_n(sums[0], 2 * ROWS, stored[0]);
    }
};

typedef double Doubles __attribute__((vector_size(32), aligned(8)));
typedef long Bits __attribute__((vector_size(32)));

static Doubles leading_bit(Doubles x) { return Doubles(Bits(x) & 0x7ffl << 52); }
static Doubles cut_to_float32(Doubles x) { return Doubles(Bits(x) & -(1l << 29)); }
static Doubles cut_to_whole(Doubles x) { return _mm256_round_pd(x, _MM_FROUND_TRUNC); }
static Doubles larger(Doubles x, Doubles y) { return _mm256_max_pd(x, y); }

// Exact products, added a group at a time. Float64 holds every step without rounding.
struct TensorCore {
    static constexpr int LANES = 4;
    using Total = double;
    template <int WIDTH> struct Terms { double values[DEPTH][WIDTH], units[DEPTH][WIDTH]; };

    int group;
    int extra_bits;
    double least_normal;  // of the operands' type

    template <int WIDTH> void set(Terms<WIDTH>& terms, int k, int j, float value) const {
        terms.values[k][j] = value;
        terms.units[k][j] = value == 0 ? 0 : std::max(leading_bit(Doubles{value})[0], least_normal);
    }

    void add(Total (&totals)[ROWS][LANES], const Terms<ROWS>& a, const Terms<LANES>& b,
             int depth) const {
        const double last_bit = std::ldexp(1, -23 - extra_bits);
        auto sums = reinterpret_cast<Doubles*>(totals);
        auto values = reinterpret_cast<const Doubles*>(b.values);
        auto units = reinterpret_cast<const Doubles*>(b.units);
        for (int first = 0; first < depth; first += group) {
            const int last = std::min(first + group, depth);
            // A product is aligned by its operands' exponents, before it is normalized.
            Doubles largest[ROWS], scale[ROWS], aligned[ROWS];
            for (int i = 0; i < ROWS; i++)
                largest[i] = larger(leading_bit(sums[i]), Doubles{} + 0x1p-133);
            for (int k = first; k < last; k++)
                for (int i = 0; i < ROWS; i++)
                    largest[i] = larger(a.units[k][i] * units[k], largest[i]);
            for (int i = 0; i < ROWS; i++) {
                scale[i] = 1 / (largest[i] * last_bit);
                aligned[i] = cut_to_whole(sums[i] * scale[i]);
            }
            for (int k = first; k < last; k++)
                for (int i = 0; i < ROWS; i++)
                    aligned[i] += cut_to_whole(a.values[k][i] * values[k] * scale[i]);
            for (int i = 0; i < ROWS; i++)
                sums[i] = cut_to_float32(aligned[i] * (largest[i] * last_bit));
        }
    }
};

// totals += a' b, down the rows of both.
template <class Adder, class Real>
void multiply(const Adder& adder, Matrix<Real> a, Matrix<Real> b, Matrix<Real> totals) {
    constexpr int LANES = Adder::LANES;
    std::vector<typename Adder::template Terms<ROWS>> left((a.columns + ROWS - 1) / ROWS);
    typename Adder::template Terms<LANES> right;
    for (long start = 0; start < a.rows; start += DEPTH) {
        const int depth = std::min<long>(DEPTH, a.rows - start);
        for (size_t tile = 0; tile < left.size(); tile++)
            for (int k = 0; k < depth; k++)
                for (int i = 0; i < ROWS; i++)
                    adder.set(left[tile], k, i, a.or_zero(start + k, tile * ROWS + i));
        for (long column = 0; column < b.columns; column += LANES) {
            for (int k = 0; k < depth; k++)
                for (int j = 0; j < LANES; j++)
                    adder.set(right, k, j, b.or_zero(start + k, column + j));
            for (long row = 0; row < a.columns; row += ROWS) {
                const int height = std::min<long>(ROWS, a.columns - row);
                const int width = std::min<long>(LANES, b.columns - column);
                typename Adder::Total sums[ROWS][LANES] = {};
                for (int i = 0; i < height; i++)
                    std::copy_n(&totals.at(row + i, column), width, sums[i]);
                adder.add(sums, left[row / ROWS], right, depth);
                for (int i = 0; i < height; i++)
                    std::copy_n(sums[i], width, &totals.at(row + i, column));
            }
        }
    }
}

// The rows of `totals` are contiguous.
extern "C" {
void chain_float32(Matrix<float> a, Matrix<float> b, Matrix<float> totals) {
    multiply(Chain<float>(), a, b, totals);
}
void chain_float64(Matrix<double> a, Matrix<double> b, Matrix<double> totals) {
    multiply(Chain<double>(), a, b, totals);
}
void tensor_core(Matrix<float> a, Matrix<float> b, Matrix<float> totals, TensorCore core) {
    multiply(core, a, b, totals);
}
}
