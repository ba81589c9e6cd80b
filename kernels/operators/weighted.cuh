// Exact sums of elements times their weights: dot, average, and the weighted variance.
#pragma once
#include "exact/products.cuh"
#include "exact/sweep.cuh"
#include "operator.cuh"

// Level 0 has Σwx, level 1 adds Σw, and level 2 adds Σwx².
template <int LEVEL, int COMPONENTS> struct WeightedSums;

template <int COMPONENTS> struct WeightedSums<0, COMPONENTS> {
  u32 special[3];  // of each component of Σwx, and of Σw
  Window<SQUARE_DIGITS> products[COMPONENTS];
};

template <int COMPONENTS> struct WeightedSums<1, COMPONENTS> : WeightedSums<0, COMPONENTS> {
  Window<SUM_DIGITS> weights;
};

template <> struct WeightedSums<2, 1> : WeightedSums<1, 1> {
  Window<CUBE_DIGITS> cubes;
  Window<FAR_DIGITS> tiny, vast;  // always empty: only total.cuh takes such terms
};

using Weight = decltype(promote(StoredWeight()));
constexpr int COMPONENTS = PARTS<Value> * PARTS<Weight> > 1 ? 2 : 1;

template <int LEVEL> struct alignas(8) Weighted : WeightedSums<LEVEL, COMPONENTS> {
  // The order of the full accumulators, which is that of the windows.
  enum { WEIGHTS = COMPONENTS, CUBES, TINY, VAST };
  static constexpr int SUMS = LEVEL == 2 ? VAST + 1 : COMPONENTS + LEVEL;

  using ValuePart = decltype(part_of(Value(), 0));
  using WeightPart = decltype(part_of(Weight(), 0));
  static constexpr bool FITS_A_DOUBLE = IS_FLOAT<ValuePart> && IS_FLOAT<WeightPart> &&
                                        sizeof(ValuePart) == 4 && sizeof(WeightPart) == 4;

  template <bool WIDE> struct Pending {
    Sweeps<double, false, WIDE> rounded[COMPONENTS], errors[COMPONENTS], cubes;
    Sweeps<WeightPart, false, WIDE> weights;
  };

  template <class Scratch> static INLINE void prepare(Scratch&) {}

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch& scratch) {
    if constexpr (LEVEL > 0) add_weights(tile, scratch);
    Value x[TILE];
    Weight w[TILE];
    Range range;
    UNROLL for (int j = 0; j < TILE; ++j)
      range.take(x[j] = tile.value[j]), range.take(w[j] = tile.weight[j]);
    if (Scratch::WIDE ? warp_max(!range.is_ordinary()) : !range.is_ordinary())
      remove_unusual(x, w, scratch);

    // A complex product's component c has part v of the value times part v ^ c of the weight.
    UNROLL for (int c = 0; c < COMPONENTS; ++c) {
      ROLLED for (int v = 0; v < PARTS<Value>; ++v) {
        if ((v ^ c) >= PARTS<Weight>) continue;
        ROLLED for (int pair = 0; pair < PIECES<ValuePart> * PIECES<WeightPart>; ++pair) {
          double rounded[TILE], errors[TILE];
          UNROLL for (int j = 0; j < TILE; ++j) {
            const double a = value_piece(x[j], v, c, pair), b = weight_piece(w[j], v, c, pair);
            rounded[j] = a * b, errors[j] = fma(a, b, -rounded[j]);
          }
          if constexpr (LEVEL == 2) add_cubes(rounded, errors, x, scratch);
          auto&& sum = pick(scratch, this->products[c], c);
          add_floats(rounded, scratch.pending.rounded[c], sum, sum);
          if constexpr (!FITS_A_DOUBLE) add_floats(errors, scratch.pending.errors[c], sum, sum);
        }
      }
    }
  }

  template <class Scratch> INLINE void settle(Scratch& scratch) {
    const auto flush = [&](auto& sweeps, auto& window, int accumulator) {
      auto&& sum = pick(scratch, window, accumulator);
      sweeps.flush(sum, sum);
    };
    UNROLL for (int c = 0; c < COMPONENTS; ++c) {
      flush(scratch.pending.rounded[c], this->products[c], c);
      flush(scratch.pending.errors[c], this->products[c], c);
    }
    if constexpr (LEVEL > 0) flush(scratch.pending.weights, this->weights, WEIGHTS);
    if constexpr (LEVEL > 1) flush(scratch.pending.cubes, this->cubes, CUBES);
    // A tile makes more additions than a plain sum's does, and more than a total allows for.
    if constexpr (Scratch::WIDE) carry_limbs(scratch.limbs, SUMS * LIMBS);
  }

  template <class Use> INLINE void for_each_window(Use use) {
    UNROLL for (int c = 0; c < COMPONENTS; ++c) use(this->products[c], c);
    if constexpr (LEVEL > 0) use(this->weights, WEIGHTS);
    if constexpr (LEVEL > 1) use(this->cubes, CUBES);
  }

  INLINE void merge(const Weighted& other) {
    UNROLL for (int k = 0; k < 3; ++k) this->special[k] |= other.special[k];
    UNROLL for (int c = 0; c < COMPONENTS; ++c) this->products[c].merge(other.products[c]);
    if constexpr (LEVEL > 0) this->weights.merge(other.weights);
    if constexpr (LEVEL > 1) this->cubes.merge(other.cubes);
  }

  // Only total.cuh calls this, so the windows are empty.
  INLINE void add_to(Weighted& total, u32*) const {
    UNROLL for (int k = 0; k < 3; ++k)
      if (this->special[k]) atomicOr(&total.special[k], this->special[k]);
  }

  // As operators/weighted.py does.
  INLINE void finish(Job& job) const {
    const int stat = job.output.stat;
    if (stat == SUM) {
      UNROLL for (int c = 0; c < COMPONENTS; ++c)
        job.status |= write_sum(job.slot(c), this->special[c], job.total(this->products[c], c));
    } else if constexpr (LEVEL > 0) {
      const Big weight = job.total(this->weights, WEIGHTS);
      if (stat == OWN) {
        job.status |= write_sum(job.slot(), this->special[2], weight);
      } else if (!weight.size || this->special[2]) {
        if (!job.count) job.write_missing(stat == MEAN ? EMPTY_MEAN : NO_FREEDOM);
        else job.write_missing(stat == MEAN && !this->special[2] ? NO_WEIGHT : 0);
      } else if (stat == MEAN) {
        UNROLL for (int c = 0; c < COMPONENTS; ++c) job.status |= finish_mean(job, c, weight);
      } else if constexpr (LEVEL > 1) {
        job.status |= finish_spread(job, weight);
      }
    }
  }

 private:
  template <class Scratch, int DIGITS>
  static INLINE decltype(auto) pick(Scratch& scratch, Window<DIGITS>& window, int accumulator) {
    if constexpr (Scratch::WIDE) return WarpLimbs{scratch.limbs + accumulator * LIMBS};
    else return (window);
  }

  // Selects rather than indexes, so that the tile stays in registers.
  template <class T> static INLINE auto part(T x, int which) {
    return which ? part_of(x, 1) : part_of(x, 0);
  }

  static INLINE double value_piece(Value x, int v, int c, int pair) {
    const double piece = piece_of(part(x, v), pair % PIECES<ValuePart>);
    return v && !c ? -piece : piece;
  }

  static INLINE double weight_piece(Weight w, int v, int c, int pair) {
    return piece_of(part(w, v ^ c), pair / PIECES<ValuePart>);
  }

  template <class T, class Scratch> INLINE void add_weights(const T& tile, Scratch& scratch) {
    Weight w[TILE];
    UNROLL for (int j = 0; j < TILE; ++j) w[j] = tile.weight[j];
    auto&& sum = pick(scratch, this->weights, WEIGHTS);
    auto& sweeps = scratch.pending.weights;
    if constexpr (IS_FLOAT<Weight>) this->special[2] |= add_floats(w, sweeps, sum, sum);
    else add_integers(w, sweeps, sum, sum);
  }

  template <class Scratch>
  INLINE void add_cubes(const double (&rounded)[TILE], const double (&errors)[TILE],
                        const Value (&x)[TILE], Scratch& scratch) {
    auto&& sum = pick(scratch, this->cubes, CUBES);
    ROLLED for (int piece = 0; piece < PIECES<Value>; ++piece) {
      ROLLED for (int term = 0; term < (FITS_A_DOUBLE ? 2 : 4); ++term) {
        double terms[TILE];
        UNROLL for (int j = 0; j < TILE; ++j) {
          const double a = term & 2 ? errors[j] : rounded[j], b = piece_of(x[j], piece);
          terms[j] = term & 1 ? fma(a, b, -(a * b)) : a * b;
        }
        add_floats(terms, scratch.pending.cubes, sum, sum);
      }
    }
  }

  // Takes out of the tile each pair that is not ordinary. A window cannot take a finite one.
  template <class Scratch>
  INLINE void remove_unusual(Value (&x)[TILE], Weight (&w)[TILE], Scratch& scratch) {
    if constexpr (Scratch::WIDE) __syncwarp();
    u32 flags = 0;
    UNROLL for (int j = 0; j < TILE; ++j) {
      Range range;
      range.take(x[j]), range.take(w[j]);
      if (!range.is_ordinary())
        flags |= add_unusual(x[j], w[j], scratch.limbs), x[j] = Value(), w[j] = Weight();
    }
    UNROLL for (int c = 0; c < COMPONENTS; ++c) this->special[c] |= flags >> 8 * c & 0xff;
    if constexpr (Scratch::WIDE) carry_limbs(scratch.limbs, SUMS * LIMBS);
    else if (flags >> 16) this->products[0].base = -1;
  }

  // Returns a byte of Special flags for each component, then one that says if it lacked `limbs`.
  static OUTLINE u32 add_unusual(Value x, Weight w, i64* limbs) {
    u32 flags = 0;
    ROLLED for (int c = 0; c < COMPONENTS; ++c) {
      ROLLED for (int v = 0; v < PARTS<Value>; ++v) {
        if ((v ^ c) >= PARTS<Weight>) continue;
        const double value = widen(part(x, v)), weight = widen(part(w, v ^ c));
        const u32 special = special_product(v && !c ? -value : value, weight);
        flags |= special << 8 * c | u32(!special && !limbs) << 16;
        if (special || !limbs) continue;
        ROLLED for (int pair = 0; pair < PIECES<ValuePart> * PIECES<WeightPart>; ++pair) {
          const auto product = terms_of(value_piece(x, v, c, pair)) * weight_piece(w, v, c, pair);
          product.add_to(limbs + c * LIMBS);
          if constexpr (LEVEL == 2) {
            ROLLED for (int piece = 0; piece < PIECES<Value>; ++piece) {
              const auto cube = product * piece_of(x, piece);
              if (cube.scale < -NEAR) cube.add_to(limbs + TINY * LIMBS, 32 * ORIGIN);
              else if (cube.scale >= NEAR) cube.add_to(limbs + VAST * LIMBS, -32 * ORIGIN);
              else cube.add_to(limbs + CUBES * LIMBS);
            }
          }
        }
      }
    }
    return flags;
  }

  static INLINE u32 write_sum(const Slot& slot, u32 special, const Big& sum) {
    return special ? slot.write_special(special) : round_big(slot, sum);
  }

  INLINE u32 finish_mean(Job& job, int c, const Big& weight) const {
    const Slot slot = job.slot(c);
    if (COMPONENTS == 2 && this->special[1 - c]) return slot.write_missing();
    if (this->special[c]) return slot.write_special(this->special[c], weight.negative);
    const Big sum = job.total(this->products[c], c);
    return weight.negative ? round_ratio(slot, -sum, -weight, false, job.arena)
                           : round_ratio(slot, sum, weight, false, job.arena);
  }

  INLINE u32 finish_spread(Job& job, const Big& weight) const {
    Arena& arena = job.arena;
    const Big freedom = arena.add(weight, arena.from(-job.outputs.ddof));
    if (weight.negative || freedom.sign() <= 0) return job.slot().write_missing() | NO_FREEDOM;
    if (this->special[0]) return job.slot().write_missing();
    Big cubes = job.total(this->cubes, CUBES);
    if (job.sums) {
      Big tiny = arena.from(job.sums[TINY]), vast = arena.from(job.sums[VAST]);
      tiny.base -= ORIGIN, vast.base += ORIGIN;
      cubes = arena.add(arena.add(cubes, tiny), vast);
    }
    const Big sum = job.total(this->products[0], 0);
    const Big scatter = arena.add(arena.multiply(weight, cubes), -arena.multiply(sum, sum));
    const bool root = job.output.stat == STD;
    if (root && scatter.sign() < 0) return job.slot().write_missing();
    const bool undivided = job.output.stat == SECOND_OWN;
    const Big bottom = undivided ? weight : arena.multiply(weight, freedom);
    return round_ratio(job.slot(), scatter, bottom, root, arena);
  }
};
