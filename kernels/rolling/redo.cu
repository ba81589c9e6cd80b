// The results that windows.cu left IN_DOUBT, from exact sums. A thread takes a marked run, and
// slides one window down it: it adds the elements that enter, and takes back those that leave.
// Each thread has a Scratch, in any state.
#include "exact/rounding.cuh"
#include "rolling/plan.cuh"

constexpr bool SQUARES = STAT == VAR || STAT == STD;

// A full accumulator that is never carried. Taking a term back undoes its digits exactly, so each
// limb stays below 2^33 times the window's length.
struct Limbs {
  i64 limb[LIMBS];
  int first, end;

  INLINE void add(int sign, u64 size, int exponent) {
    if (!size) return;
    const int at = ORIGIN + (exponent >> 5), shift = exponent & 31;
    if (first >= end) first = end = at;
    while (first > at) limb[--first] = 0;
    while (end < at + 3) limb[end++] = 0;
    const u64 upper = size >> (32 - shift);
    limb[at] += sign * i64(u32(size) << shift);
    limb[at + 1] += sign * i64(u32(upper)), limb[at + 2] += sign * i64(upper >> 32);
  }

  INLINE LimbRange range() const { return {limb, first, end}; }
};

struct Scratch {
  Limbs sum, squares;
  u32 digits[ARENA_DIGITS];
};
static_assert(sizeof(Scratch) == SCRATCH_BYTES, "rolling.py declares another layout");

// The rows from `first` up to `end` of one column.
struct ExactWindow {
  Scratch& scratch;
  i64 first, end;
  int count, infinities[2];

  INLINE void restart(i64 row) {
    first = end = row, count = infinities[0] = infinities[1] = 0;
    scratch.sum.first = scratch.sum.end = scratch.squares.first = scratch.squares.end = 0;
  }

  // Takes in, or with a sign of -1 takes back, the rows from `row` up to `last`.
  INLINE void take(int sign, const Stored* column, i64 step, i64 row, i64 last) {
    constexpr int BATCH = 8;  // loads in flight
    ROLLED for (; row < last; row += BATCH) {
      Value x[BATCH];
      UNROLL for (int j = 0; j < BATCH; ++j)
        x[j] = promote(column[smaller(row + j, last - 1) * step]);
      ROLLED for (int j = 0; j < BATCH && row + j < last; ++j) take(sign, widen(x[j]));
    }
  }

  INLINE void write(const Slot& slot, double ddof) {
    if (infinities[0] || infinities[1]) {
      const u32 signs = HAS_PLUS_INFINITY * !!infinities[0] | HAS_MINUS_INFINITY * !!infinities[1];
      return void(slot.write_special(SQUARES ? HAS_NAN : signs));
    }
    Arena arena = {scratch.digits, ARENA_DIGITS};
    const Big sum = arena.from(scratch.sum.range());
    if (STAT == SUM) return void(round_big(slot, sum));
    const Big n = arena.from(count, 0);
    if (!SQUARES) return void(round_ratio(slot, sum, n, false, arena));
    const Big squares = arena.multiply(n, arena.from(scratch.squares.range()));
    const Big scatter = arena.add(squares, -arena.multiply(sum, sum));
    const Big bottom = arena.multiply(n, arena.add(n, arena.from(-ddof)));
    round_ratio(slot, scatter, bottom, STAT == STD, arena);
  }

 private:
  INLINE void take(int sign, double x) {
    const Unpacked term(x);
    if (term.finite) return take(sign, term.negative, term.size, term.exponent);
    count += sign * !is_missing(x);
    infinities[0] += sign * (x > 0), infinities[1] += sign * (x < 0);
  }
  INLINE void take(int sign, i64 x) { take(sign, x < 0, x < 0 ? 0 - u64(x) : x, 0); }
  INLINE void take(int sign, u64 x) { take(sign, false, x, 0); }

  INLINE void take(int sign, bool negative, u64 size, int exponent) {
    count += sign, scratch.sum.add(negative ? -sign : sign, size, exponent);
    if (!SQUARES) return;
    scratch.squares.add(sign, size * size, 2 * exponent);
    scratch.squares.add(sign, __umul64hi(size, size), 2 * exponent + 64);
  }
};

extern "C" __global__ void __launch_bounds__(BLOCK)
    rolling_redo(const Plan plan, Scratch* scratch, i64 runs) {
  const i64 thread = i64(blockIdx.x) * BLOCK + threadIdx.x, step = plan.columns;
  const i64 rows = plan.lines / step * plan.length;
  ExactWindow window = {scratch[thread]};
  ROLLED for (i64 run = thread; run < runs; run += i64(gridDim.x) * BLOCK) {
    if (!plan.doubt_of(run)) continue;
    const i64 top = run / step << plan.run_bits, column = run % step;
    const i64 bottom = smaller(top + (1ll << plan.run_bits), rows);
    window.restart(0);
    ROLLED for (i64 row = top; row < bottom; ++row) {
      Result* const result = plan.results + row * step + column;
      if (bits_of(*result) != IN_DOUBT) continue;
      const i64 line = row - row % plan.length, last = row + plan.after + 1;
      const i64 first = larger(last - plan.window, line), end = smaller(last, line + plan.length);
      if (first - window.first >= window.end - first) window.restart(first);
      window.take(-1, plan.data + column, step, window.first, first);
      window.take(1, plan.data + column, step, window.end, end);
      window.first = first, window.end = end;
      window.write({reinterpret_cast<char*>(result), 'f', sizeof(Result)}, plan.ddof);
    }
  }
}
