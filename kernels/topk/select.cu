// The least entries of each share of each output, in order. A team takes one share, and has room
// for TILE entries for each member. It makes radix passes until no more than that are in question,
// gathers those, and sorts them. If more are wanted, further rounds take the next ones.
//
// Among equal keys the passes go on over the digits of the positions. So the result depends neither
// on the teams nor on the order of atomics. An output has at most 2^31 elements, along one axis.
#include "topk/runs.cuh"
#include "topk/sort.cuh"

// What a pass met within a bucket. The keys are less the bucket's first.
struct Met {
  Key least, greatest;
  u32 count;
};

// The bin that holds the last wanted entry.
struct Chosen {
  u32 bin, before, size;
};

// The entries among which the last wanted one lies. Positions matter once there is one key.
struct Bucket {
  Entry low, high;
  u32 before, size;  // entries below it, and at least as many as it has

  INLINE bool is_one_key() const { return low.key == high.key; }
  INLINE Key span() const {
    return is_one_key() ? high.position - low.position : high.key - low.key;
  }

  INLINE void narrow(const Chosen& chosen, int shift, const Met& met) {
    const Key start = Key(chosen.bin) << shift;
    const Key stop = start + smaller(Key((Key(1) << shift) - 1), Key(span() - start));
    if (is_one_key()) high.position = low.position + stop, low.position += start;
    else high.key = low.key + smaller(stop, met.greatest), low.key += larger(start, met.least);
    before += chosen.before, size = chosen.size;
  }
};

// A team's words are its bins, and later the positions that it gathers. A gap after each member's
// keeps the members in different banks, as one after each team's does the teams.
constexpr int SPARE_WORDS = (TILE + 2) * BLOCK;
INLINE u32 spaced(u32 word) { return word + word / TILE; }

struct Shared {
  union {
    u32 words[SPARE_WORDS + WARP];
    Exchange exchange;
  };
  Met met[BLOCK];
  Chosen chosen[BLOCK];  // these three are by team
  Entry last[BLOCK];
  u32 gathered[BLOCK];
  u32 most;
};

// Every thread of the block must call each method together.
struct Share {
  const Input& input;
  const Layout& layout;
  const Order& order;
  const Teams& teams;
  Shared& shared;
  Offsets origin;
  i64 first, end;  // tiles
  int team;        // within the block
  bool resumes;    // whether an earlier round took the entries up to shared.last

  INLINE u32 room() const { return TILE * teams.size(); }
  INLINE u32* words() const { return shared.words + team * (spaced(room()) + 1); }
  INLINE u32* own_words() const { return words() + spaced(TILE * teams.member()); }

  // Calls use(entries, bits of those that count) for each tile. It has no barrier.
  template <class Use> INLINE void read(Use use) const {
    const auto convert = [&](const Tile<Stored>& tile) {
      Entry entry[TILE];
      u32 kept = tile.kept;
      UNROLL for (int j = 0; j < TILE; ++j)
        entry[j] = {order.of(tile.value[j]), u32(tile.index(j))};
      if (resumes) {
        const Entry last = shared.last[team];
        UNROLL for (int j = 0; j < TILE; ++j)
          if (!(last < entry[j])) kept &= ~(1u << j);
      }
      use(entry, kept);
    };
    for_each_tile<Stored>(input, layout, origin, teams.member(), first, end, teams.size(), convert);
  }

  // Counts one digit within the bucket. See quantiles/buckets.cuh for the spare words.
  INLINE Met count(const Bucket& bucket, int shift) const {
    Met met = {~Key(0), 0, 0};
    const Key span = bucket.span();
    const u32 bins = words() - shared.words, spare = SPARE_WORDS + lane_id();
    read([&](const Entry (&entry)[TILE], u32 near) {
      Key offset[TILE];
      UNROLL for (int j = 0; j < TILE; ++j) offset[j] = entry[j].key - bucket.low.key;
      if (bucket.is_one_key()) {
        UNROLL for (int j = 0; j < TILE; ++j)
          offset[j] = offset[j] ? ~0u : entry[j].position - bucket.low.position;
      }
      UNROLL for (int j = 0; j < TILE; ++j)
        if (offset[j] > span) near &= ~(1u << j);
      if (!near) return;
      UNROLL for (int j = 0; j < TILE; ++j) {
        const bool counts = near >> j & 1;
        atomicAdd(shared.words + (counts ? bins + spaced(u32(offset[j] >> shift)) : spare), 1u);
        if (counts)
          met.least = smaller(met.least, offset[j]), met.greatest = larger(met.greatest, offset[j]);
      }
    });
    return met;
  }

  // One pass, for the teams that have too many entries in question.
  INLINE void narrow(Bucket& bucket, u32 wanted) const {
    const bool active = bucket.before + bucket.size > room();
    const int digit = __ffs(room()) - 1;
    const int shift = larger(64 - __clzll(bucket.span() | 1) - digit, 0);
    u32* const bins = own_words();
    UNROLL for (int j = 0; j < TILE; ++j) bins[j] = 0;
    __syncthreads();
    Met met = active ? count(bucket, shift) : Met{};
    __syncthreads();

    // Each member learns what its team met, and how many lie in the bins before its own.
    UNROLL for (int j = 0; j < TILE; ++j) met.count += bins[j];
    const u32 own = met.count, rank = wanted - 1 - bucket.before;
    u32 before = 0;
    ROLLED for (int step = 1; step < teams.size(); step *= 2) {
      shared.met[threadIdx.x] = met;
      __syncthreads();
      const Met other = shared.met[threadIdx.x ^ step << teams.across_bits];
      __syncthreads();
      if (teams.member() & step) before += other.count;
      met = {smaller(met.least, other.least), larger(met.greatest, other.greatest),
             met.count + other.count};
    }
    if (rank - before < own) {
      int j = 0;
      ROLLED while (rank - before >= bins[j]) before += bins[j++];
      shared.chosen[team] = {u32(TILE * teams.member() + j), before, bins[j]};
    }
    __syncthreads();
    if (active && rank < met.count) bucket.narrow(shared.chosen[team], shift, met);
    else if (active) bucket.size = met.count;  // All of them are wanted.
  }

  // The entries up to `high`, in no order, and then ones that sort last.
  INLINE void gather(const Entry& high, Entry (&found)[TILE]) const {
    if (teams.member() == 0) shared.gathered[team] = 0;
    __syncthreads();
    read([&](const Entry (&entry)[TILE], u32 taken) {
      UNROLL for (int j = 0; j < TILE; ++j)
        if (high < entry[j]) taken &= ~(1u << j);
      if (!taken) return;
      u32 slot = atomicAdd(shared.gathered + team, u32(__popc(taken)));
      if (slot + __popc(taken) > room()) return;  // only if another stream is changing the data
      UNROLL for (int j = 0; j < TILE; ++j)
        if (taken >> j & 1) words()[spaced(slot++)] = entry[j].position;
    });
    __syncthreads();
    // Keys are read again, since shared memory has no room for them.
    const int own = int(shared.gathered[team]) - TILE * teams.member();
    UNROLL for (int j = 0; j < TILE; ++j) {
      found[j] = {low_bits(KEY_BITS), ~0u};
      if (j >= own) continue;
      const u32 position = smaller(own_words()[j], u32(layout.axis.size - 1));
      const char* const at = input.data + origin.data + position * layout.axis.step.data;
      found[j] = {order.of(promote(*reinterpret_cast<const Stored*>(at))), position};
    }
    __syncthreads();
  }

  INLINE u32 most_in_block(u32 own) const {
    if (threadIdx.x == 0) shared.most = 0;
    __syncthreads();
    own = warp_max(own);
    if (lane_id() == 0) atomicMax(&shared.most, own);
    __syncthreads();
    const u32 most = shared.most;
    __syncthreads();
    return most;
  }
};

// A share has `share_tiles`, a multiple of the team. The rows of `runs` are by share, and then by
// output. Neighbouring blocks take neighbouring outputs, which may lie in the same cache lines.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    select_best(const Input input, const __grid_constant__ Layout layout, const Order order,
                const Teams teams, const Runs runs, i64 outputs, i64 share_tiles, i64 first_index) {
  __shared__ Shared shared;
  const u32 batches = gridDim.x / u32(runs.rows / outputs), number = blockIdx.x / batches;
  const i64 output = teams.output(blockIdx.x % batches), first = number * share_tiles;
  const i64 end = output < outputs ? smaller(first + share_tiles, layout.tiles) : first;
  const Offsets origin = locate_output(layout, smaller(output, outputs - 1));
  Share share = {input, layout, order, teams, shared, origin, first, end, int(teams.output(0))};
  const u32 start = first * TILE, stop = smaller(end * TILE, layout.axis.size);

  ROLLED for (i64 done = 0; done < runs.width; done += share.room(), share.resumes = true) {
    // Narrow.
    const u32 wanted = smaller(runs.width - done, i64(share.room()));
    const Key least = share.resumes ? shared.last[share.team].key : 0;
    Bucket bucket = {{least, start}, {low_bits(KEY_BITS), stop - 1}, 0, stop - start};
    u32 most;
    ROLLED while ((most = share.most_in_block(bucket.before + bucket.size)) > share.room())
      share.narrow(bucket, wanted);

    // Gather and sort.
    Entry entry[TILE];
    share.gather(bucket.high, entry);
    sort_teams(entry, teams, 1 << (32 - __clz((larger(most, 1u) - 1) / TILE)), shared.exchange);
    if (teams.member() == teams.size() - 1) shared.last[share.team] = entry[TILE - 1];
    __syncthreads();

    // Write.
    const int own = output < outputs ? int(wanted) - TILE * teams.member() : 0;
    const i64 at = (number * outputs + origin.index) * runs.width + done + TILE * teams.member();
    UNROLL for (int j = 0; j < TILE; ++j) {
      if (j >= own) break;
      const u32 position = entry[j].position;
      runs.keys[at + j] = entry[j].key;
      if (runs.indices) runs.indices[at + j] = position == ~0u ? ~0ull : first_index + position;
    }
  }
}
