// Integer labels as keys, which count from zero.
#pragma once
#include "elements.cuh"

constexpr u32 NO_KEY = ~0u;

// Built by backends/cuda/members.py. A label whose key is not below `span` is left out.
struct Keys {
  const char* labels;
  i64 step;
  u64 least, span;

  template <class Label> INLINE u64 of(Label label) const {
    return u64(widen(promote(label))) - least;
  }
};
