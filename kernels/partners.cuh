// The second variable of a covariance, a correlation or a trend. Each element's partner is loaded
// as its weight or, unless WEIGHTED, is its position.
#pragma once
#include "elements.cuh"

// Whose squares are added up: a trend needs its x's. As in operators/comoments.py.
enum Squared { NEITHER, ELEMENTS, PARTNERS, BOTH };

// The order of the sums. A square that is not kept has the number of another sum, to which nothing
// is then added. Σx² is always the last.
template <int SQUARED> struct ComomentSums {
  enum { A, B, AB, AA = AB + SQUARED % 2, BB = AA + SQUARED / 2, COUNT };
  enum { X = SQUARED == ELEMENTS ? A : B, Y = A + B - X };
};

using Partner = Choice<WEIGHTED, decltype(promote(StoredWeight())), i64>::Type;

// Zero for an element that is left out, as its value is.
template <class T> INLINE Partner partner_of(const T& tile, int j) {
  if constexpr (WEIGHTED) return tile.weight[j];
  else return tile.keeps(j) ? tile.index(j) : 0;
}
