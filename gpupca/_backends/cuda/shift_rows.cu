// Reads a block of rows once, to write it shifted, to add up its columns, or both.
//
// fused.py defines the types. `In` is read and `Out` is written, by way of `Work`. The sums are
// taken in `Sum`. Unless one of these is double, ordinary values never reach the float64 unit,
// which on most cards is 64 times slower. With IS_SPARSE the rows are CSR, with indices of type
// `Index`. With ROUNDS they are written in float16, and rounded at random.

#define AHEAD 4  // loads in flight for each thread

// A number as the sum of two floats, which holds about 46 bits.
struct Pair { float high, low; };

__device__ inline Pair exact_sum(float a, float b) {  // Knuth's
    const float high = a + b;
    const float from_b = high - a;
    return {high, (a - (high - from_b)) + (b - from_b)};
}
__device__ inline Pair operator+(Pair a, Pair b) {
    const Pair sum = exact_sum(a.high, b.high);
    return {sum.high, sum.low + (a.low + b.low)};
}
__device__ inline Pair operator-(Pair a, Pair b) { return a + Pair{-b.high, -b.low}; }
__device__ inline Pair operator*(Pair a, Pair b) {
    const float high = __fmul_rn(a.high, b.high);  // which is never fused into a later sum
    const float lost = fmaf(a.high, b.high, -high);
    return {high, fmaf(a.low, b.high + b.low, fmaf(a.high, b.low, lost))};
}

// Moves into `high` what has gathered in `low`, whose own rounding would otherwise grow.
__device__ inline void tidy(Pair& x) { x = exact_sum(x.high, x.low); }
template <class Real> __device__ inline void tidy(Real&) {}

template <class From, class To> __device__ inline void convert(From x, To& y) { y = (To)x; }
__device__ inline void convert(float x, double& y) { y = widen_bits(__float_as_uint(x)); }
__device__ inline void convert(BrainFloat x, double& y) { y = widen_bits((unsigned)x.bits << 16); }
__device__ inline void convert(BrainFloat x, float& y) {
    y = __uint_as_float((unsigned)x.bits << 16);
}
__device__ inline void convert(Pair x, double& y) { y = (double)x.high + (double)x.low; }
template <class From> __device__ inline void convert(From x, Pair& y) {
    convert(x, y.high);
    y.low = -0.0f;  // adding this changes nothing, so the compiler leaves it out
}

// A shift or a factor, in a narrower type. It goes by the bits, since a cast is float64 work.
__device__ inline void narrow(double x, Pair& y) {
    const unsigned long long bits = __double_as_longlong(x);
    const unsigned sign = bits >> 63;
    const unsigned exponent = min(max((int)(bits >> 52 & 0x7ff) - 1023 + 127, 0), 255);
    const float unit = __uint_as_float(sign << 31 | exponent << 23);
    y.high = unit * __uint_as_float(0x3f800000u | (unsigned)(bits >> 29 & 0x7fffff));
    y.low = unit * ((unsigned)(bits & 0x1fffffff) * 0x1p-52f);
}
__device__ inline void narrow(double x, float& y) {
    Pair parts;
    narrow(x, parts);
    y = parts.high + parts.low;
}
__device__ inline void narrow(double x, double& y) { y = x; }

// Evenly spaced entries of one column.
struct Reader {
    const In* values;
    long long step;       // between two entries, or between their rows' `starts`
    const Index* starts;  // this and the rest are for sparse rows
    const Index* indices;
    Index column;

    __device__ In next() {
        if (IS_SPARSE) return next_stored();
        const In value = *values;
        values += step;
        return value;
    }

    // By bisection. The threads of a warp seek neighbouring columns, so they read the same indices.
    __device__ In next_stored() {
        const Index stop = starts[1];
        Index low = starts[0], high = stop;
        starts += step;
        while (low < high) {
            const Index middle = low + (high - low) / 2;
            if (indices[middle] < column) low = middle + 1;
            else high = middle;
        }
        return low < stop && indices[low] == column ? values[low] : In();
    }
};

// Random bits for each entry, from its place. This is the finalizer of MurmurHash3.
__device__ inline unsigned random_bits(unsigned place, unsigned seed) {
    unsigned bits = (place * 0x9e3779b9u) ^ seed;
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    return (bits ^ bits >> 13) * 0xc2b2ae35u;  // only the high bits are used
}

// One of the two nearest float16 values, with the odds that make it right on average.
__device__ inline float rounded_at_random(float x, unsigned random) {
    const int spare_bits = 13;       // of a float, beyond float16's
    const float smallest = 0x1p-14f;  // below this, the spacing is that just above it
    const float lift = fabsf(x) < smallest ? copysignf(smallest, x) : 0.0f;
    const unsigned bits = __float_as_uint(x + lift) + (random >> (32 - spare_bits));
    return __uint_as_float(bits >> spare_bits << spare_bits) - lift;
}

// What one thread does: `count` entries of one column.
struct Share {
    Reader reader;
    Out* out;  // or null
    long long out_step;
    unsigned place, seed;  // of the next entry in `out`, and of the random rounding
    const double* row_shifts;  // or null
    const double* factors;     // or null
    int row_step, count, is_weighted, powers;
    double shift, scale;
};

template <class Real> __device__ inline Real narrowed(double x) {
    Real y;
    narrow(x, y);
    return y;
}

// `BY_ROW` says whether rows have shifts or factors of their own.
template <bool BY_ROW, class Real>
__device__ inline Real shifted(In x, Real shift, const Share& share, int i) {
    Real value;
    convert(x, value);
    if (BY_ROW && share.row_shifts) shift = narrowed<Real>(share.row_shifts[i * share.row_step]);
    if (!BY_ROW || !share.factors) return value - shift;
    const Real factor = narrowed<Real>(share.factors[i * share.row_step]);
    return share.is_weighted ? value - factor * shift : (value - shift) * factor;
}

template <class Real> struct Totals {
    Real first, second;
    bool varies;  // for pairs: whether any entry has other bits than the shift
};

// The last three of `Float16Figures`.
struct RoundingTotals { float added_squares, fourth_powers, sixth_powers; };

__device__ inline bool differs(In x, Pair shift) {
    float value;
    convert(x, value);
    return __float_as_uint(value) != __float_as_uint(shift.high);
}
template <class Real> __device__ inline bool differs(In, Real) { return false; }

template <bool BY_ROW, class Real> struct Walk {
    Share share;
    Work shift, scale;
    Real summed_shift;
    Totals<Real> totals;
    RoundingTotals of_rounding;

    __device__ Walk(const Share& given)
        : share(given), shift(narrowed<Work>(given.shift)), scale(narrowed<Work>(given.scale)),
          summed_shift(narrowed<Real>(given.shift)), totals(), of_rounding() {}

    // Entries `start` to `start + COUNT`.
    template <int COUNT> __device__ void take(int start) {
        In loaded[COUNT];
        #pragma unroll
        for (int a = 0; a < COUNT; a++) loaded[a] = share.reader.next();
        if (share.out) {
            #pragma unroll
            for (int a = 0; a < COUNT; a++)
                write(shifted<BY_ROW>(loaded[a], shift, share, start + a) * scale);
        }
        if (!share.powers) return;
        #pragma unroll
        for (int a = 0; a < COUNT; a++) add(loaded[a], start + a);
        tidy(totals.first);
        tidy(totals.second);
    }

    __device__ void write(Work value) {
        if (ROUNDS) convert(round_and_tally((float)value), *share.out);
        else convert(value, *share.out);
        share.out += share.out_step;
    }

    __device__ float round_and_tally(float value) {
        const float rounded = rounded_at_random(value, random_bits(share.place, share.seed));
        const float square = value * value;
        share.place += share.out_step;
        of_rounding.added_squares += (rounded - value) * (rounded + value);
        of_rounding.fourth_powers += square * square;
        of_rounding.sixth_powers += square * square * square;
        return rounded;
    }

    __device__ void add(In x, int i) {
        Real value = shifted<BY_ROW>(x, summed_shift, share, i);
        if (share.powers > 1) totals.second = totals.second + value * value;
        if (BY_ROW && share.factors)
            value = value * narrowed<Real>(share.factors[i * share.row_step]);
        totals.first = totals.first + value;
        totals.varies |= BY_ROW || differs(x, summed_shift);
    }

    __device__ Totals<Real> run() {
        int i = 0;
        #pragma unroll 1
        for (; i + AHEAD <= share.count; i += AHEAD) take<AHEAD>(i);
        #pragma unroll 1
        for (; i < share.count; i++) take<1>(i);
        return totals;
    }
};

__device__ __noinline__ Totals<double> added_again_in_float64(Share share) {
    share.out = nullptr;
    return Walk<true, double>(share).run();
}

template <class Real> __device__ inline Totals<double> widened(Totals<Real> totals, const Share&) {
    Totals<double> wide;
    convert(totals.first, wide.first);
    convert(totals.second, wide.second);
    return wide;
}

// Pairs have float32's range. Near its ends, digits may have been lost.
__device__ inline Totals<double> widened(Totals<Pair> totals, const Share& share) {
    const bool is_zero = !totals.varies && (double)narrowed<Pair>(share.shift).high == share.shift;
    const bool is_large_enough = is_zero || totals.second.high > 0x1p-60f;
    const bool is_small_enough = fabsf(totals.first.high) + totals.second.high < 0x1p120f;
    if (is_large_enough && is_small_enough) return widened<Pair>(totals, share);
    return added_again_in_float64(share);
}

// Does one thread's share, and adds its totals to `sums`, whose rows are so far apart.
template <bool BY_ROW>
__device__ inline void work_on(const Share& share, double* sums, long long step) {
    Walk<BY_ROW, Sum> walk(share);
    const Totals<Sum> totals = walk.run();
    if (!share.powers) return;
    const Totals<double> wide = widened(totals, share);
    sums[0] += wide.first;
    if (share.powers > 1) sums[step] += wide.second;
    if (!ROUNDS) return;
    sums[2 * step] += walk.of_rounding.added_squares;
    sums[3 * step] += walk.of_rounding.fourth_powers;
    sums[4 * step] += walk.of_rounding.sixth_powers;
}

// A thread block takes a run of rows. Each thread owns one column, so a warp reads neighbours.
extern "C" __global__ void gpupca_shift_rows(
        const In* x, long long row_step, long long column_step, const Index* starts,
        const Index* indices, long long rows, long long columns,
        const double* column_shifts, const double* row_shifts, const double* factors,
        int is_weighted, const double* scaling, long long seed, Out* out, long long out_step,
        double* sums, int powers) {
    const long long j = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    const long long run = (rows + gridDim.y - 1) / gridDim.y;
    const long long start = blockIdx.y * run + threadIdx.y;
    const long long stop = min((blockIdx.y + 1) * run, rows);
    if (j >= columns || start >= stop) return;

    Share share;
    if (IS_SPARSE) share.reader = {x, blockDim.y, starts + start, indices, (Index)j};
    else share.reader = {x + start * row_step + j * column_step, blockDim.y * row_step, 0, 0, 0};
    share.out = out ? out + start * out_step + j : nullptr;
    share.out_step = blockDim.y * out_step;
    share.place = start * out_step + j;
    share.seed = seed;
    share.row_shifts = row_shifts ? row_shifts + start : nullptr;
    share.factors = factors ? factors + start : nullptr;
    share.row_step = blockDim.y;
    share.count = ((unsigned)(stop - start) + blockDim.y - 1) / blockDim.y;
    share.is_weighted = is_weighted;
    share.powers = powers;
    share.shift = column_shifts ? column_shifts[j] : 0;
    share.scale = scaling ? scaling[j] : 1;

    const long long lane = blockIdx.y * (long long)blockDim.y + threadIdx.y;
    double* own_sums = powers ? sums + lane * powers * columns + j : nullptr;
    if (row_shifts || factors) work_on<true>(share, own_sums, columns);
    else work_on<false>(share, own_sums, columns);
}
