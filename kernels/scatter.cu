// Statistics by integer labels, with no sort: each element goes straight to its group's row.
//
// A thread first joins neighbours that have one label. A block has SLOTS rows of its own: several
// copies of all of them if the groups are few, and otherwise those that are claimed.
#include "labels.cuh"
#include "proved/rows.cuh"
#include "slots.cuh"
#include "warp.cuh"

struct InRows {
  static constexpr bool IS_SHARED = false;
  Rows rows;
  i64 row;
  INLINE u64* operator()(int k) const { return rows.word(row, k); }
};

// A block's rows have no second heads. This is the place of any other word before FIRST_LOST.
constexpr int OWN_WORDS = FIRST_HEAD + 2 * TOTALS;
INLINE int own_word(int k) {
  return k < FIRST_HEAD   ? k
         : k < FIRST_TAIL ? FIRST_HEAD + (k - FIRST_HEAD) / HEADS
                          : k - HALVED * TOTALS;
}

struct InBlock {
  static constexpr bool IS_SHARED = true;
  u64* first;
  INLINE u64* operator()(int k) const { return first + own_word(k) * SLOTS; }
};

// TILE neighbours, 16 bytes at a time where they allow it. Past the end it reads the last again.
template <class T> INLINE void fetch(T (&into)[TILE], const char* at, i64 step, int room) {
  constexpr int PACK = Pack<T>::SIZE;
  const bool packed = step == sizeof(T) && reinterpret_cast<u64>(at) % 16 == 0;
  if (TILE % PACK == 0 && packed && room == TILE) {
    UNROLL for (int j = 0; j + PACK <= TILE; j += PACK) {
      const Pack<T> pack = Pack<T>::read(at + j * sizeof(T));
      UNROLL for (int k = 0; k < PACK; ++k) into[j + k] = pack.element[k];
    }
  } else {
    UNROLL for (int j = 0; j < TILE; ++j)
      into[j] = *reinterpret_cast<const T*>(at + smaller(j, room - 1) * step);
  }
}

// blockIdx.y is the output. Each warp takes one stretch of the reduced axis, and a block fewer than
// 2^32 elements. `copies` is a power of two, or 0 if the block has no room for all the rows.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    scatter(const Input input, const __grid_constant__ Layout layout, const Keys keys, i64 stretch,
            i64 copies, const Rows rows) {
  __shared__ u64 own[OWN_WORDS * SLOTS];
  __shared__ u32 owner[SLOTS];
  for (int k = threadIdx.x; k < OWN_WORDS * SLOTS; k += BLOCK) own[k] = 0;
  for (int k = threadIdx.x; k < SLOTS; k += BLOCK) owner[k] = 0;
  __syncthreads();

  const i64 first_row = blockIdx.y * keys.span;
  constexpr u32 LONG_RUN = 4;
  State run = {};
  u32 run_key = NO_KEY, run_length = 0;
  // Whole warps call this, for the lanes whose run `ends`.
  const auto end_run = [&](bool ends) {
    ends &= run_key != NO_KEY;
    const u32 copy = threadIdx.x & u32(copies - 1);
    const u32 slot = copies ? run_key * u32(copies) + copy : run_key % SLOTS;
    // Sorted labels would only use up the slots.
    const bool owned = ends && (copies || (run_length < LONG_RUN && claims(owner + slot, run_key)));
    const i64 row = first_row + run_key;
    bool met = false;
    if constexpr (HALVED)
      if (!copies && __any_sync(ALL_LANES, ends && !owned))
        met = add_halves(run, rows, ends && !owned ? row : -1);
    if (owned) add_to_row(run, InBlock{own + slot}, rows, row);
    else if (ends) add_to_row(run, InRows{rows, row}, rows, row, met);
  };

  const Offsets origin = locate_output(layout, blockIdx.y), step = layout.axis.step;
  const char *const data = input.data + origin.data, *const weights = input.weights + origin.weight;
  const i64 start = (i64(blockIdx.x) * WARPS + warp_id()) * stretch;
  const i64 end = smaller(start + stretch, layout.axis.size);
  ROLLED for (i64 at = start + lane_id() * TILE; at - lane_id() * TILE < end; at += WARP * TILE) {
    const int room = smaller(end - at, i64(TILE));
    Fetched<Stored> fetched;
    Label labels[TILE];
    fetch(labels, keys.labels + at * keys.step, keys.step, room);
    fetch(fetched.value, data + at * step.data, step.data, room);
    if constexpr (WEIGHTED) fetch(fetched.weight, weights + at * step.weight, step.weight, room);
    if constexpr (GENERAL)
      fetch(fetched.wanted,
            reinterpret_cast<const char*>(input.mask) + origin.mask + at * step.mask, step.mask,
            room);
    const Tile<Stored> tile(fetched, input.skip_missing);
    UNROLL for (int j = 0; j < TILE; ++j) {
      const u64 key = keys.of(labels[j]);
      const bool counts = j < room && key < keys.span, starts = counts && key != run_key;
      end_run(starts);
      if (starts) run = {}, run_key = key, run_length = 0;
      if (!counts) continue;
      ++run_length;
      if (tile.keeps(j))
        run.add(Single<Stored>{{tile.value[j]}, {WEIGHTED ? tile.weight[WEIGHTED * j] : 0}}, run);
    }
  }
  end_run(true);
  __syncthreads();

  const int each = larger(int(copies), 1), used = copies ? keys.span : SLOTS;
  ROLLED for (int at = threadIdx.x; at < used; at += BLOCK) {
    State total = {};
    bool met = false;
    ROLLED for (int copy = 0; copy < each; ++copy) {
      Reader reader = {};
      const u64* const first = own + at * each + ((copy + at) & (each - 1));
      UNROLL for (int k = 0; k < FIRST_LOST; ++k)
        if (k < FIRST_HEAD || k >= FIRST_TAIL || (k - FIRST_HEAD) % HEADS == 0)
          reader.word[k] = first[own_word(k) * SLOTS];
      State state = {};
      reader.read(state), total.merge(state), met |= reader.is_met();
    }
    const i64 row = first_row + (copies ? at : key_of_slot(owner[at]));
    if (met) add_to_row(total, InRows{rows, row}, rows, row);
  }
}

enum Mark : u8 { UNMET, SETTLED, IN_DOUBT };

struct Summary {
  u32 status, any_unmet, any_in_doubt;
};

// A thread for each row, which it marks. In the results, the keys stand before the last `inner`
// outputs.
extern "C" __global__ void __launch_bounds__(BLOCK)
    finish_scattered(const Rows rows, i64 elements, i64 span, i64 inner, u8* marks,
                     Summary* summary, const __grid_constant__ Outputs outputs) {
  const i64 key = i64(blockIdx.x) * BLOCK + threadIdx.x, row = blockIdx.y * span + key;
  if (key >= span) return;
  Reader reader;
  // Each element is added at most twice: to its block's row, and with that.
  reader.additions = 2.0 * elements;
  UNROLL for (int k = 0; k < WORDS; ++k) reader.word[k] = *rows.word(row, k);
  Mark mark = UNMET;
  if (reader.is_met()) {
    State state = {};
    reader.read(state);
    const i64 index = (blockIdx.y / u32(inner) * span + key) * inner + blockIdx.y % u32(inner);
    mark = finish_state(state, outputs, index, &summary->status) ? SETTLED : IN_DOUBT;
  }
  marks[row] = mark;
  u32* const any = mark == UNMET ? &summary->any_unmet : &summary->any_in_doubt;
  if (mark != SETTLED && !*any) atomicOr(any, 1u);
}

// Likewise, but leaves the `terms` that group_sums.cu takes. Only exact, finite sums are settled.
extern "C" __global__ void __launch_bounds__(BLOCK)
    list_scattered(const Rows rows, i64 span, u8* marks, u64* terms) {
  const i64 key = i64(blockIdx.x) * BLOCK + threadIdx.x, row = blockIdx.y * span + key;
  if (key >= span) return;
  Reader reader;
  UNROLL for (int k = 0; k < WORDS; ++k) reader.word[k] = *rows.word(row, k);
  u64* const own = terms + row * (1 + (HEADS + 1) * TOTALS);
  bool exact = !(reader.word[FLAGS] & ~MET);
  own[0] = reader.word[0];
  UNROLL for (int k = 0; k < TOTALS; ++k) {
    exact &= !reader.word[FIRST_LOST + k];
    UNROLL for (int j = 0; j <= HEADS; ++j) {
      const u64 bits = reader.word[j < HEADS ? FIRST_HEAD + HEADS * k + j : FIRST_TAIL + k];
      own[1 + (HEADS + 1) * k + j] = bits, exact &= Unpacked(bit_cast<double>(bits)).finite;
    }
  }
  marks[row] = !reader.is_met() ? UNMET : exact ? SETTLED : IN_DOUBT;
}
