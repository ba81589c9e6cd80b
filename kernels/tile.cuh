// From an array of any layout to tiles: TILE elements of one output, in one thread's registers.
// Unless GENERAL is set there is no mask and one reduced axis, which frees a dozen registers.
// With WEIGHTED, each element has a StoredWeight. With GROUPED, an output's elements are picked
// from the one reduced axis by a list.
#pragma once
#include "elements.cuh"

// Byte offsets into the data, the mask and the weights; a C-order index (among outputs for a kept
// dimension, among an output's elements for a reduced one); and a position along the tile axis or,
// for a kept dimension, among the groups.
struct Offsets {
  i64 data, mask, weight, index, position;
};

struct Dimension {
  i64 size;
  Offsets step;
};

// Built by backends/cuda/layout.py. Tiles run along one reduced axis. Groups of 2^lane_bits
// threads interleave their tiles on it, element by element or, if `packed`, 16 bytes at a time, so
// that their loads coalesce. An output's tiles are numbered by lane first, then by the reduced
// dimensions, one of which steps from group to group along the tile axis.
struct Layout {
  i64 tiles;  // in each output
  Dimension axis;
  int lane_bits, packed, kept, reduced;  // `reduced` is 0 if the tile axis is the only one
  i64 packed_weights;                    // whether they can be loaded as the data is
  Dimension dimensions[MAX_DIMENSIONS];  // the kept ones, then the reduced; each fastest first
};

struct Group {
  u32 first, size;  // within Input::members
};

struct Input {
  const char* data;
  const u8* mask;  // null, or nonzero for the elements to keep
  const char* weights;
  const Group* groups;
  const u32* members;  // positions along the reduced axis, group by group
  i64 first_index;
  i64 skip_missing;
};

INLINE void advance(Offsets& at, const Offsets& step, i64 count) {
  at.data += count * step.data, at.mask += count * step.mask, at.weight += count * step.weight;
  at.index += count * step.index, at.position += count * step.position;
}

INLINE Offsets locate(Offsets at, const Dimension* dimensions, int rank, u64 flat) {
  ROLLED for (int d = 0; d < rank - 1; ++d) {
    const u64 size = dimensions[d].size;
    // A 64-bit division takes several times as long.
    const u64 rest = (flat | size) >> 32 ? flat / size : u32(flat) / u32(size);
    advance(at, dimensions[d].step, flat - rest * size);
    flat = rest;
  }
  advance(at, dimensions[rank - 1].step, flat);
  return at;
}

INLINE Offsets locate_output(const Layout& layout, i64 output) {
  return locate({}, layout.dimensions, layout.kept, output);
}

[[maybe_unused]] constexpr u32 WHOLE_TILE = ~0u >> (32 - TILE);

// Where a tile starts.
struct Cursor {
  const char* data;
  i64 room;                 // elements from there to the end of the tile axis, or of the group
  i64 mask, weight, index;  // at the start of the tile axis, as `data` is if GROUPED
  const u32* members;

  // A number past the last tile gives no room.
  INLINE Cursor(const Input& input, const Layout& layout, const Offsets& origin, i64 number,
                int pack) {
    const int lane = number & ((1 << layout.lane_bits) - 1);
    Offsets at = {origin.data, origin.mask, origin.weight, input.first_index,
                  layout.packed ? lane * pack : lane};
    if (GENERAL && layout.reduced)
      at = locate(at, layout.dimensions + layout.kept, layout.reduced, number >> layout.lane_bits);
    else at.position += (number - lane) * TILE;
    data = input.data + at.data + at.position * layout.axis.step.data;
    room = number < layout.tiles ? layout.axis.size - at.position : 0;
    mask = at.mask, weight = at.weight, index = at.index;
    if constexpr (GROUPED) {
      const Group group = input.groups[origin.position];
      data = input.data + at.data, room = group.size - at.position;
      members = input.members + group.first + at.position;
    }
  }

  INLINE void skip(const Layout& layout, int elements) {
    if constexpr (GROUPED) members += elements;
    else data += elements * layout.axis.step.data;
    room -= elements;
  }
};

// What one load of 16 aligned bytes gives.
template <class T> struct alignas(16) Pack {
  static constexpr int SIZE = 16 / sizeof(T);
  T element[SIZE];

  static INLINE Pack read(const char* at) {
    return bit_cast<Pack>(__ldcs(reinterpret_cast<const uint4*>(at)));
  }
};

// All of a short output's elements, as they were loaded.
template <class Stored> struct Fetched {
  Stored value[TILE];
  StoredWeight weight[TILE];
  u8 wanted[TILE];  // if GENERAL
  u32 size;         // if GROUPED
};

template <class Stored> struct Tile {
  using Value = decltype(promote(Stored()));
  using Weight = decltype(promote(StoredWeight()));
  static constexpr int PACK = Pack<Stored>::SIZE;

  Value value[TILE];                   // zero where an element is left out
  Weight weight[WEIGHTED ? TILE : 1];  // likewise; with SHARED_PARTNERS, only if it is missing
  u32 kept;                            // bit j is set if value[j] counts
  u32 dropped = 0;                     // or if it exists and does not

  INLINE Tile(const Input& input, const Layout& layout, const Cursor& at) : kept(WHOLE_TILE) {
    const Offsets& step = layout.axis.step;
    const int lanes = 1 << layout.lane_bits;
    const i64 position = layout.axis.size - at.room;
    between_packs = lanes * PACK, within_pack = !GROUPED && layout.packed ? 1 : lanes;
    index_step = step.index, first_index = at.index + position * step.index;

    if constexpr (GROUPED) {
      first_index = at.index, members = at.members;
      gather(input, layout, at);
    } else {
      if (at.room <= distance(TILE - 1)) load_guarded(at.data, step.data, at.room);
      else if (layout.packed) load_packs<Stored>(value, at.data);
      else load_strided(at.data, step.data * lanes);

      if constexpr (WEIGHTED)
        load_weights(input.weights + at.weight + position * step.weight, layout);
      if (GENERAL && input.mask) apply_mask(input.mask + at.mask + position * step.mask, step.mask);
    }
    if ((CAN_BE_MISSING<Value> || CAN_BE_MISSING<Weight>) && input.skip_missing) drop_missing();
  }

  INLINE Tile(const Fetched<Stored>& fetched, bool skip_missing)
      : kept(WHOLE_TILE), first_index(0), index_step(1), between_packs(PACK), within_pack(1) {
    UNROLL for (int j = 0; j < TILE; ++j) {
      value[j] = promote(fetched.value[j]);
      if constexpr (WEIGHTED) weight[j] = promote(fetched.weight[j]);
      if ((GENERAL && !fetched.wanted[j]) || (GROUPED && j >= fetched.size)) drop(j);
    }
    if (skip_missing) drop_missing();
  }

  INLINE bool keeps(int j) const { return kept >> j & 1; }

  template <class Use> INLINE void for_each_kept(Use use) const {
    if (kept == WHOLE_TILE) {
      UNROLL for (int j = 0; j < TILE; ++j) use(j);
    } else {
      UNROLL for (int j = 0; j < TILE; ++j)
        if (keeps(j)) use(j);
    }
  }

  // The C-order index of value[j] within its output, or a kept member's position along the axis.
  // It grows with j, as a group's members must then do.
  INLINE i64 index(int j) const {
    if (GROUPED && members) return first_index + members[distance(j)];
    return first_index + distance(j) * index_step;
  }

  // From value[0] to value[j] along the tile axis.
  INLINE int distance(int j) const { return j / PACK * between_packs + j % PACK * within_pack; }

 private:
  const u32* members = nullptr;
  i64 first_index, index_step;
  int between_packs, within_pack;

  static INLINE int within_reach(i64 room) { return smaller(larger(room, 0ll), i64(TILE * WARP)); }

  template <class T> static INLINE auto read_kept(const char* at) {
    return promote(*reinterpret_cast<const T*>(at));
  }

  // Data is read once, so __ldcs tells the caches not to keep it. That gains up to 4%.
  static INLINE Value read(const char* at) {
    if constexpr (sizeof(Stored) == 4 && alignof(Stored) == 4)
      return promote(bit_cast<Stored>(__ldcs(reinterpret_cast<const u32*>(at))));
    else if constexpr (sizeof(Stored) == 8 && alignof(Stored) == 8)
      return promote(bit_cast<Stored>(__ldcs(reinterpret_cast<const u64*>(at))));
    else return read_kept<Stored>(at);
  }

  template <class T, class Promoted> INLINE void load_packs(Promoted* into, const char* data) {
    UNROLL for (int j = 0; j + PACK <= TILE; j += PACK) {
      const char* const at = data + i64(j / PACK * int(sizeof(T))) * between_packs;
      const Pack<T> pack = Pack<T>::read(at);
      UNROLL for (int k = 0; k < PACK; ++k) into[j + k] = promote(pack.element[k]);
    }
  }

  INLINE void load_strided(const char* data, i64 hop) {
    if (hop == u32(hop)) {  // then an address takes one instruction
      UNROLL for (int j = 0; j < TILE; ++j) value[j] = read(data + u64(u32(hop)) * u32(j));
    } else {
      UNROLL for (int j = 0; j < TILE; ++j) value[j] = read(data), data += hop;
    }
  }

  // Calls use(j, address of element j). Stepping needs fewer registers than 16 offsets would.
  template <class Byte, class Use> INLINE void walk(const Byte* at, i64 step, Use use) const {
    const i64 near = step * within_pack, far = step * between_packs - near * (PACK - 1);
    UNROLL for (int j = 0; j < TILE; ++j) use(j, at), at += j % PACK == PACK - 1 ? far : near;
  }

  INLINE void load_guarded(const char* data, i64 step, i64 room) {
    int left = within_reach(room);
    kept = 0;
    walk(data, step, [&](int j, const char* at) {
      value[j] = Value();
      if (left > j % PACK * within_pack) value[j] = read(at), kept |= 1u << j;
      if (j % PACK == PACK - 1) left -= between_packs;
    });
  }

  INLINE void load_weights(const char* weights, const Layout& layout) {
    // Every output reads these, so the caches should keep them.
    if constexpr (SHARED_PARTNERS && sizeof(StoredWeight) >= sizeof(Stored) && TILE % PACK == 0) {
      constexpr int SIZE = sizeof(StoredWeight), EACH = Pack<StoredWeight>::SIZE;
      if (kept == WHOLE_TILE && within_pack == 1 && layout.axis.step.weight == SIZE &&
          reinterpret_cast<u64>(weights) % 16 == 0) {
        UNROLL for (int j = 0; j < TILE; j += EACH) {
          const char* const at = weights + i64(j / PACK * SIZE) * between_packs + j % PACK * SIZE;
          const auto pack = bit_cast<Pack<StoredWeight>>(__ldg(reinterpret_cast<const uint4*>(at)));
          UNROLL for (int k = 0; k < EACH; ++k) weight[j + k] = promote(pack.element[k]);
        }
        return;
      }
    }
    if constexpr (sizeof(StoredWeight) == sizeof(Stored))
      if (layout.packed_weights && kept == WHOLE_TILE)
        return load_packs<StoredWeight>(weight, weights);
    walk(weights, layout.axis.step.weight, [&](int j, const char* at) {
      weight[j] = keeps(j) ? read_kept<StoredWeight>(at) : Weight();
    });
  }

  // Past the end of the group it reads the last member again, so that no load waits for a test.
  // The usual cases have branches of their own, where an address takes one instruction or none.
  INLINE void gather(const Input& input, const Layout& layout, const Cursor& at) {
    const Offsets& step = layout.axis.step;
    const int count = smaller((within_reach(at.room) + within_pack - 1) >> layout.lane_bits, TILE);
    u32 member[TILE] = {};  // position 0 exists
    if (count == TILE && within_pack == 1) {
      UNROLL for (int j = 0; j < TILE; ++j) member[j] = at.members[j];
    } else if (count) {
      UNROLL for (int j = 0; j < TILE; ++j)
        member[j] = at.members[u32(smaller(j, count - 1) << layout.lane_bits)];
    }
    const char* const data = opaque(at.data);
    if (step.data == u32(step.data)) {
      const u32 hop = opaque(u32(step.data));
      UNROLL for (int j = 0; j < TILE; ++j) value[j] = read(data + u64(member[j]) * hop);
    } else {
      UNROLL for (int j = 0; j < TILE; ++j) value[j] = read(data + member[j] * step.data);
    }
    if constexpr (WEIGHTED)
      UNROLL for (int j = 0; j < TILE; ++j)
        weight[j] = read_kept<StoredWeight>(input.weights + at.weight + member[j] * step.weight);
    if (count < TILE) {
      UNROLL for (int j = 0; j < TILE; ++j)
        if (j >= count) clear(j);
      kept = (1u << count) - 1;
    }
    if constexpr (GENERAL)
      UNROLL for (int j = 0; j < TILE; ++j)
        if (!input.mask[at.mask + member[j] * step.mask]) drop(j);
  }

  INLINE void clear(int j) {
    value[j] = Value();
    if constexpr (WEIGHTED)
      if (!SHARED_PARTNERS || is_missing(weight[j])) weight[j] = Weight();
  }

  INLINE void drop(int j) { clear(j), dropped |= kept & 1u << j, kept &= ~(1u << j); }

  INLINE void apply_mask(const u8* mask, i64 step) {
    u8 wanted[TILE];
    walk(mask, step, [&](int j, const u8* at) { wanted[j] = keeps(j) ? *at : 0; });
    UNROLL for (int j = 0; j < TILE; ++j)
      if (!wanted[j]) drop(j);
  }

  INLINE void drop_missing() {
    float probe = 0;
    const auto try_pairs = [&](const auto& x) {
      UNROLL for (int j = 0; j < TILE; j += 2)
        probe = fmaf(nan_if_missing(x[j]), nan_if_missing(x[(j + 1) % TILE]), probe);
    };
    try_pairs(value);
    if constexpr (WEIGHTED) try_pairs(weight);
    if (probe == probe) return;
    UNROLL for (int j = 0; j < TILE; ++j)
      if (is_missing(value[j]) || (WEIGHTED && is_missing(weight[WEIGHTED * j]))) drop(j);
  }
};

// One element, for the operators that take a tile of any size.
template <class Stored> struct Single {
  typename Tile<Stored>::Value value[1];
  typename Tile<Stored>::Weight weight[1];
  static constexpr u32 kept = 1;

  template <class Use> INLINE void for_each_kept(Use use) const { use(0); }
};

// Calls use(tile) for the tiles numbered offset + n, where n goes from `first` to below `end` by
// `stride`, a multiple of the lanes. So threads that differ only in `offset` stay in step.
template <class Stored, class Use>
INLINE void for_each_tile(const Input& input, const Layout& layout, const Offsets& origin,
                          int offset, i64 first, i64 end, int stride, Use use) {
  if constexpr (GROUPED) {
    if (first >= end) return;  // the output may not exist
    const i64 span = TILE << layout.lane_bits, size = input.groups[origin.position].size;
    end = smaller(end, (((size + span - 1) >> layout.lane_bits) / TILE) << layout.lane_bits);
  }
  Cursor at(input, layout, origin, first + offset, Tile<Stored>::PACK);
  ROLLED for (i64 number = first; number < end;) {
    use(Tile<Stored>(input, layout, at));
    number += stride;
    if (GENERAL && layout.reduced)
      at = Cursor(input, layout, origin, number + offset, Tile<Stored>::PACK);
    else at.skip(layout, stride * TILE);
  }
}
