// The exact sum, and the exact sum of squares: sum, mean, var and std.
#pragma once
#include "exact/sweep.cuh"
#include "operator.cuh"

template <bool SQUARES> struct alignas(8) PartSums {
  u32 special;
  Window<SUM_DIGITS> sum;
};

template <> struct alignas(8) PartSums<true> {
  u32 special;
  Window<SUM_DIGITS> sum;
  Window<SQUARE_DIGITS> squares;
};

template <class Value, bool SQUARES> struct Moments {
  PartSums<SQUARES> parts[PARTS<Value>];  // total.cuh fills full accumulators, not the windows

  static constexpr int POWERS = 1 + SQUARES, SUMS = PARTS<Value> * POWERS;

  using Part = decltype(part_of(Value(), 0));
  template <bool WIDE> struct Pending {
    Sweeps<Part, SQUARES, WIDE> of_part[PARTS<Value>];
  };

  // The whole range of a float takes only a few levels, so it needs no table.
  template <class Scratch>
  static constexpr bool SCATTERS = Scratch::WIDE && IS_FLOAT<Value> && sizeof(Part) == 8;
  using Far = Scatter<PARTS<Value>, SQUARES>;

  template <class Scratch> static INLINE void prepare(Scratch&) {
    if constexpr (SCATTERS<Scratch>) Far::clear();
  }

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch& scratch) {
    for_each_part(scratch, [&](int p, auto& sum, auto& squares) {
      Part x[TILE];
      UNROLL for (int j = 0; j < TILE; ++j) x[j] = part_of(tile.value[j], p);
      auto& sweeps = scratch.pending.of_part[p];
      u32& special = parts[p].special;
      if constexpr (SCATTERS<Scratch>) special |= add_floats(x, sweeps, sum, squares, Far{p});
      else if constexpr (IS_FLOAT<Value>) special |= add_floats(x, sweeps, sum, squares);
      else special |= add_integers(x, sweeps, sum, squares);
    });
  }

  template <class Scratch> INLINE void settle(Scratch& scratch) {
    for_each_part(scratch, [&](int p, auto& sum, auto& squares) {
      scratch.pending.of_part[p].flush(sum, squares);
      if constexpr (SCATTERS<Scratch>) Far{p}.flush(sum, squares);
    });
  }

  template <class Use> INLINE void for_each_window(Use use) {
    UNROLL for (int p = 0; p < PARTS<Value>; ++p) {
      use(parts[p].sum, p * POWERS);
      if constexpr (SQUARES) use(parts[p].squares, p * POWERS + 1);
    }
  }

  INLINE void merge(const Moments& other) {
    UNROLL for (int p = 0; p < PARTS<Value>; ++p) {
      parts[p].special |= other.parts[p].special;
      parts[p].sum.merge(other.parts[p].sum);
      if constexpr (SQUARES) parts[p].squares.merge(other.parts[p].squares);
    }
  }

  // Only total.cuh calls this, so the windows are empty.
  INLINE void add_to(Moments& total, u32*) const {
    UNROLL for (int p = 0; p < PARTS<Value>; ++p)
      if (parts[p].special) atomicOr(&total.parts[p].special, parts[p].special);
  }

  INLINE void finish(Job& job) const {
    const int stat = job.output.stat;
    if (stat == MEAN && !job.count) {
      job.write_missing(EMPTY_MEAN);
    } else if (stat == SUM || stat == MEAN) {
      UNROLL for (int p = 0; p < PARTS<Value>; ++p) job.status |= finish_part(job, p);
    } else if constexpr (SQUARES) {
      if (stat == VAR || stat == STD) job.status |= finish_spread(job);
    }
  }

 private:
  template <class Scratch, class Use> INLINE void for_each_part(Scratch& scratch, Use use) {
    UNROLL for (int p = 0; p < PARTS<Value>; ++p) {
      if constexpr (Scratch::WIDE) {
        WarpLimbs sum = {scratch.limbs + p * POWERS * LIMBS}, squares = {sum.limb + LIMBS};
        use(p, sum, squares);
      } else if constexpr (SQUARES) {
        use(p, parts[p].sum, parts[p].squares);
      } else {
        use(p, parts[p].sum, parts[p].sum);
      }
    }
  }

  INLINE u32 finish_part(Job& job, int p) const {
    const Slot slot = job.slot(p);
    const bool mean = job.output.stat == MEAN;
    const u32 special = parts[p].special;
    // NumPy divides a complex sum by n + 0j, so one part that is not finite spoils the other.
    const bool spoiled = PARTS<Value> == 2 && mean && parts[PARTS<Value> - 1 - p].special;
    if (spoiled) return slot.write_missing();
    if (special) return slot.write_special(special);
    if (!job.sums && !parts[p].sum.lost()) {
      if (!mean) return round_window(slot, parts[p].sum);
      if (slot.is_float() && job.count == u32(job.count))
        return round_quotient(slot, parts[p].sum, job.count);
    }
    const Big sum = job.total(parts[p].sum, p * POWERS);
    return mean ? round_ratio(slot, sum, job.arena.from(job.count, 0), false, job.arena)
                : round_big(slot, sum);
  }

  // The variance is (n Σx² - (Σx)²) / (n (n - ddof)).
  INLINE u32 finish_spread(Job& job) const {
    Arena& arena = job.arena;
    const Big count = arena.from(job.count, 0),
              freedom = arena.add(count, arena.from(-job.outputs.ddof));
    const u32 unfree = freedom.sign() > 0 ? 0 : NO_FREEDOM;
    u32 special = 0;
    UNROLL for (int p = 0; p < PARTS<Value>; ++p) special |= parts[p].special;
    if (special || !job.count)
      return job.slot().write_missing() | unfree | (special && !(special & HAS_NAN) ? INVALID : 0);

    Big scatter = {};
    UNROLL for (int p = 0; p < PARTS<Value>; ++p) {
      const Big sum = job.total(parts[p].sum, p * POWERS),
                squares = job.total(parts[p].squares, p * POWERS + 1);
      scatter =
          arena.add(scatter, arena.add(arena.multiply(count, squares), -arena.multiply(sum, sum)));
    }
    if (!unfree)
      return round_ratio(job.slot(), scatter, arena.multiply(count, freedom),
                         job.output.stat == STD, arena);
    // NumPy's var divides by zero here, and its nanvar gives NaN.
    const bool infinite = scatter.size && !job.outputs.skip_missing;
    return unfree | (infinite ? job.slot().write_infinite(false) : job.slot().write_missing());
  }
};
