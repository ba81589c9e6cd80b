// Grid level: a block's state joins a total that other blocks are changing too.
#pragma once
#include "base.cuh"

// A copy that is read past the L1 cache, which does not see other blocks' writes.
template <class State> INLINE State read_fresh(const State& shared) {
  struct Words {
    u64 word[sizeof(State) / 8];
  } words;
  const volatile u64* from = reinterpret_cast<const volatile u64*>(&shared);
  UNROLL for (u64& word : words.word) word = *from++;
  return bit_cast<State>(words);
}

// Calls change() under the lock. One thread of a block may call it. It gives up its turn as soon
// as `matters()` is false.
template <class Matters, class Change>
INLINE void take_turn(u32* lock, Matters matters, Change change) {
  while (matters()) {
    if (atomicCAS(lock, 0u, 1u)) continue;
    __threadfence();
    change();
    __threadfence();
    atomicExch(lock, 0u);
    return;
  }
}

// For states that no single atomic can merge.
template <class State>
INLINE void merge_locked(State& total, const State& state, u32* lock, bool matters) {
  take_turn(lock, [=] { return matters; }, [&] {
    State merged = read_fresh(total);
    merged.merge(state);
    total = merged;
  });
}
