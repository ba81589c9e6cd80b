// Writes a result if all of its enclosure rounds to one value, and otherwise gives the job up.
#pragma once
#include "operator.cuh"
#include "proved/enclosure.cuh"

// To a float narrower than a double.
INLINE void write_proved(Job& job, const Interval& x) {
  const Slot slot = job.slot();
  const Interval ends = x.inward();
  // An exact zero is positive, though rounding down makes it negative.
  const double low = ends.low + 0.0, high = ends.high + 0.0;
  const bool single = slot.bytes == 4;
  const u32 bits = single ? double_to_float_bits(low) : double_to_half_bits(low);
  if (low <= high && bits == (single ? double_to_float_bits(high) : double_to_half_bits(high)))
    slot.write_bits(bits);
  else job.give_up();
}

INLINE void write_proved(Job& job, const Enclosure& x) {
  const Slot slot = job.slot();
  if (slot.bytes < 8 && slot.is_float()) return write_proved(job, x.interval());
  // Then a tie, less the head, is a double with an even last bit.
  const bool slight = fabs(x.head) > larger(16 * x.tail.size(), 0x1p-900);
  const Interval tail = slight ? x.tail.inward() : x.tail;
  const double low = x.head + tail.low, high = x.head + tail.high;
  if (low - high == 0) slot.write_bits(bit_cast<u64>(high + 0.0));
  else job.give_up();
}

// A sum of integers, to an integer.
INLINE void write_whole(Job& job, const Enclosure& x) {
  if (x.tail.low != x.tail.high || !(fabs(x.head) + fabs(x.tail.low) < 0x1p62))
    return job.give_up();
  const i64 sum = i64(x.head) + i64(x.tail.low);
  job.status |= job.slot().write_units(sum < 0, sum < 0 ? -sum : sum, 0);
}
