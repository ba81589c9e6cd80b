// The second variable of a covariance, a correlation or a trend. Each element's partner is loaded as
// its weight or, unless WEIGHTED, is its position.
#pragma once
#include "elements.cuh"

// Whose squares are added up: a trend needs its x's. As in operators/comoments.py.
enum Squared { NEITHER, ELEMENTS, PARTNERS, BOTH };

// Zero for an element that is left out, as its value is.
template <class T> INLINE auto partner_of(const T& tile, int j) {
  if constexpr (WEIGHTED) return tile.weight[j];
  else return tile.keeps(j) ? tile.index(j) : 0;
}
