// Adds the sums of weights that histogram.cu leaves to a table of sums, with a thread for each bin.
#include "table.cuh"

// For each part of each bin, `words` has the flags and then `digits` in two's complement, of which
// the first weighs 2^(32 low). See add_to_row for `claiming`.
extern "C" __global__ void __launch_bounds__(BLOCK)
    add_bin_sums(const Table table, const u32* words, i64 count, i64 low, i64 digits,
                 i64 claiming) {
  const i64 bin = thread_number();
  if (bin >= count) return;
  // Digits of either sign, so that a negative sum takes no more of them than its size does.
  const auto for_each_digit = [&](int part, auto use) {
    const u32* const digit = words + (bin * PARTS<Value> + part) * (digits + 1) + 1;
    i64 carry = 0;
    ROLLED for (int k = 0; k < digits; ++k) {
      carry += k == digits - 1 ? i64(int(digit[k])) : i64(digit[k]);
      use(int(carry), int(low) + k);
      carry = (carry - int(carry)) >> 32;
    }
  };

  State flags = {};
  UNROLL for (int part = 0; part < PARTS<Value>; ++part)
    flags.rest.parts[part].special = words[(bin * PARTS<Value> + part) * (digits + 1)];
  State state = flags;
  state.for_each_window([&](auto& window, int part) {
    for_each_digit(part, [&](int digit, int place) { window.add(digit, 32 * place); });
  });
  add_to_row(table, bin, state, true, claiming, [&](Total* total) {
    total->state.merge(flags);
    UNROLL for (int part = 0; part < PARTS<Value>; ++part)
      for_each_digit(part, [&](int digit, int place) {
        total->limbs()[part * LIMBS + ORIGIN + place] += digit;
      });
  });
}
