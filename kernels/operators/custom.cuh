// A user's own reduction. operators/custom/ writes its Definition: functions from words to words,
// each the bits of a double or an integer. With floats, the result depends on the order of merges.
#pragma once
#include "operator.cuh"

template <int COUNT> struct Words {
  u64 word[COUNT];
};

INLINE u64 gcd(u64 a, u64 b) {
  ROLLED while (b) {
    const u64 rest = a % b;
    a = b, b = rest;
  }
  return a;
}

template <class Definition> struct Custom : Operator {
  using Numbers = decltype(Definition::identity());

  u64 started;  // all zeros must mean no elements, whatever the identity is
  Numbers numbers;

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    tile.for_each_kept([&](int j) {
      const auto real = widen(part_of(tile.value[j], 0)), imag = widen(part_of(tile.value[j], 1));
      take(Definition::map({{bit_cast<u64>(real), bit_cast<u64>(imag)}}));
    });
  }

  INLINE void merge(const Custom& other) {
    if (other.started) take(other.numbers);
  }

  INLINE void add_to(Custom& total, u32* lock) const {
    merge_locked(total, *this, lock, started != 0);
  }

  INLINE void finish(Job& job) const {
    if (job.output.stat != OWN) return;
    const Numbers identity = Definition::identity();
    const Numbers total = started ? Definition::combine(identity, numbers) : identity;
    const Words<2> result = Definition::finalize(total);
    job.status |= write(job.slot(), result.word[0]) | (result.word[1] ? u32(WRAPPED) : 0u);
  }

 private:
  INLINE void take(const Numbers& other) {
    numbers = started ? Definition::combine(numbers, other) : other;
    started = 1;
  }

  static INLINE u32 write(const Slot& slot, u64 word) {
    if constexpr (Definition::RESULT == 'f') {
      const double x = bit_cast<double>(word);
      if (slot.kind == 'b') return slot.write_bits(x != 0);
      return is_missing(x) ? slot.write_missing() : round_double(slot, x);
    } else {
      if (slot.kind == 'b' || !word) return slot.write_bits(word != 0);
      const bool negative = Definition::RESULT == 'i' && word & SIGN;
      const u64 size = negative ? 0 - word : word;
      const int spare = __clzll(size);
      return round_bits(slot, negative, size << spare, false, 63 - spare);
    }
  }
};
