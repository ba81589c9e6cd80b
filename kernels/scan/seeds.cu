// From a table of sums to the seeds from which scan.cu goes on, with a thread for each row. Both
// kernels set `failed` if their form cannot hold a sum. The table's totals must have been carried.
#include "scan/sums.cuh"
#include "table.cuh"

// One part of a row's sum, as an amount for each limb.
struct Amounts {
  u32 special;
  Window<SUM_DIGITS> window;
  const i64* limbs;
  int first, end;

  INLINE Amounts(const Table& table, i64 row, int part) {
    const auto& own = table.states[row].rest.parts[part];
    Total* const total = table.total_of(row);
    special = own.special | (total ? total->state.rest.parts[part].special : 0);
    window = own.sum, limbs = total ? total->limbs() + part * LIMBS : nullptr;
    first = total ? 0 : window.base, end = total ? LIMBS : window.base + SUM_DIGITS;
  }

  INLINE i64 at(int k) const { return window.at(k) + (limbs && k < LIMBS ? limbs[k] : 0); }
};

extern "C" __global__ void __launch_bounds__(BLOCK)
    seed_estimates(const Table table, i64 count, Estimate<double>* seeds, u64* failed) {
  const i64 row = thread_number();
  if (row >= count) return;
  UNROLL for (int part = 0; part < PARTS<Value>; ++part) {
    const Amounts sum(table, row, part);
    Estimate<double> seed = {};
    if (sum.special) {
      Slot{reinterpret_cast<char*>(&seed.high), 'f', 8}.write_special(sum.special);
    } else {
      // From the top, so that the digits which only extend a sign cancel exactly.
      ROLLED for (int k = sum.end - 1; k >= sum.first; --k) {
        const double term = ldexp(double(sum.at(k)), 32 * (k - ORIGIN));
        if (fabs(term) >= power_of_two(ESTIMATE_TOP - 1)) *failed = 1;
        seed.add(term);
      }
    }
    seeds[row * PARTS<Value> + part] = seed;
  }
}

// Each seed is a `Fixed` of `digits` limbs from 2^(32 low) up, of which the last is to spare.
extern "C" __global__ void __launch_bounds__(BLOCK)
    seed_digits(const Table table, i64 count, u32* seeds, u64* failed, i64 low, i64 digits) {
  const i64 row = thread_number();
  if (row >= count) return;
  const int first = ORIGIN + low, end = first + digits;
  UNROLL for (int part = 0; part < PARTS<Value>; ++part) {
    const Amounts sum(table, row, part);
    u32* const seed = seeds + (row * PARTS<Value> + part) * (digits + 1);
    u32 below = 0, any_above = 0, all_above = ~0u;
    i64 carry = 0;
    seed[0] = sum.special;
    ROLLED for (int k = smaller(sum.first, first); k < larger(sum.end + 2, end); ++k) {
      carry += sum.at(k);
      const u32 digit = u32(carry);
      carry >>= 32;
      if (k < first) below |= digit;
      else if (k < end) seed[1 + k - first] = digit;
      if (k >= end - 1) any_above |= digit, all_above &= digit;
    }
    if (below || (any_above && ~all_above)) *failed = 1;
  }
}
