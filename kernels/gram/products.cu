// Adds the products of all pairs of slices to a Gram matrix, with the tensor cores' integers.
//
// A warp takes one tile of 16 by 16 slices in the lower triangle, for `share` steps. Those are even
// in number, and under 2^12, so that no int overflows. It needs no shared memory or barrier: warps
// that read the same fragments meet in the L1 cache. It reads one step past the last.
#include "gram/slices.cuh"
#include "gram/sums.cuh"

constexpr int GROUPS = 2, FRAGMENTS = 2 * GROUPS;  // on each side of a tile
constexpr int AHEAD = 8;                           // steps that are fetched into the L2 cache

// sum[2 r + c] takes the products of digit r of this thread's slice in `a`, and one digit of slice
// 2 * sharer + c in the group of b. The emulator brings its own.
#ifdef __CUDACC__
INLINE void multiply_digits(int (&sum)[4], const Fragment& a, u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  const u32 quarter[] = {a.x, a.y, a.z, a.w};
  UNROLL for (int k = 0; k < 4; ++k)
    asm volatile(
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(sum[k % 2 * 2]), "+r"(sum[k % 2 * 2 + 1])
        : "r"(quarter[k]), "r"(k < 2 ? b0 : b1));
#endif
}

// Volatile, or the compiler would put it off until the step that needs it.
INLINE Fragment load_early(const Fragment* at) {
  Fragment f;
  asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
               : "l"(at));
  return f;
}

INLINE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" : : "l"(at)); }
#endif

struct Operands {
  Fragment a[FRAGMENTS], b[FRAGMENTS];

  INLINE void load(const Fragment* step, const int (&row)[GROUPS], const int (&column)[GROUPS]) {
    UNROLL for (int k = 0; k < FRAGMENTS; ++k) {
      a[k] = load_early(step + row[k / 2] + k % 2 * WARP);
      b[k] = load_early(step + column[k / 2] + k % 2 * WARP);
    }
  }

  // A digit of b must move to neighbouring registers. The compiler would repeat a plain copy for
  // each product, which is an eighth slower, so it must not know that `zero` is zero.
  INLINE void multiply(int (&sums)[FRAGMENTS][2 * FRAGMENTS][4], u32 zero) const {
    UNROLL for (int j = 0; j < 2 * FRAGMENTS; ++j) {
      const Fragment& two = b[j / 2];
      const u32 b0 = (j % 2 ? two.y : two.x) ^ zero, b1 = (j % 2 ? two.w : two.z) ^ zero;
      UNROLL for (int i = 0; i < FRAGMENTS; ++i) multiply_digits(sums[i][j], a[i], b0, b1);
    }
  }
};

// Adds low + high * 2^32, in units of the two slices' first digits.
OUTLINE void deposit(const Gram gram, const Slice a, const Slice b, i64 low, i64 high) {
  const Stretch stretch = gram.stretch(a.variable, b.variable);
  const int exponent = 8 * (a.position + b.position);
  const Placed lower(low, exponent), upper(high, exponent);
  const i64 changes[] = {lower.low, i64(lower.middle) + upper.low,
                         i64(lower.high) + upper.middle, upper.high};
  i64* const limbs = gram.limbs + stretch.start + (lower.first - ORIGIN - stretch.low);
  UNROLL for (int k = 0; k < 4; ++k)
    if (changes[k]) atomicAdd(reinterpret_cast<u64*>(limbs + k), u64(changes[k]));
}

extern "C" __global__ void __launch_bounds__(BLOCK, 1)
    gram_multiply(const Fragment* fragments, i64 steps, i64 share, const Slice* slices, i64 count,
                  const Gram gram) {
  const int groups = (count + GROUP - 1) / GROUP, rows = (groups + GROUPS - 1) / GROUPS;
  const i64 warp = i64(blockIdx.x) * WARPS + warp_id(), tiles = Entry::before(rows);
  const i64 first = warp / tiles * share, pitch = fragment_index(1, groups, 0, 0);
  if (first >= steps) return;
  const Entry tile(warp % tiles);
  int row[GROUPS], column[GROUPS];
  UNROLL for (int k = 0; k < GROUPS; ++k) {
    row[k] = smaller(GROUPS * tile.row + k, groups - 1) * 2 * WARP + lane_id();
    column[k] = smaller(GROUPS * tile.column + k, groups - 1) * 2 * WARP + lane_id();
  }

  // The tiles on the diagonal have each group once. A lane fetches a line of one of two steps.
  const i64 line = (AHEAD + lane_id() / 16) * pitch + row[0] - lane_id() + lane_id() % 16 * 8;
  int sums[FRAGMENTS][2 * FRAGMENTS][4] = {};
  const Fragment* step = fragments + first * pitch;
  const u32 zero = u64(count) >> 32;
  Operands even, odd;
  even.load(step, row, column);
  ROLLED for (int left = smaller(share, steps - first); left; left -= 2) {
    if (tile.row == tile.column && left > AHEAD + 2) prefetch(step + line);
    odd.load(step += pitch, row, column);
    even.multiply(sums, zero);
    even.load(step += pitch, row, column);
    odd.multiply(sums, zero);
  }

  UNROLL for (int k = 0; k < GROUPS * GROUPS * 2; ++k) {
    const int down = k / 2 / GROUPS, across = k / 2 % GROUPS, side = k % 2;
    const int i = (GROUPS * tile.row + down) * GROUP + lane_id() / SHARERS;
    const int j = (GROUPS * tile.column + across) * GROUP + lane_id() % SHARERS * 2 + side;
    if (i >= count || j > i) continue;
    i64 part[2] = {};
    UNROLL for (int p = 0; p < 4; ++p)
      UNROLL for (int q = 0; q < 4; ++q)
        part[(p + q) / 4] += sums[2 * down + p / 2][4 * across + q][p % 2 * 2 + side] *
                             (i64(1) << (p + q) % 4 * 8);
    // Two slices of one variable meet twice in its square.
    const int times = i != j && slices[i].variable == slices[j].variable ? 2 : 1;
    deposit(gram, slices[i], slices[j], times * part[0], times * part[1]);
  }
}
