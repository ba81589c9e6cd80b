// Finds the digits that each variable uses, and writes its slices.
//
// Four threads take a step of one variable, and their neighbours the next variable, so that whole
// sectors are read whichever way the matrix lies. `teams` steps are under way at a time.
#include "gram/slices.cuh"

// Variable number `variables` is the constant 1.
struct Observations {
  const char* data;
  const char* kinds;  // for 64-bit integers: each variable's bits are NumPy's 'i', 'u' or 'f'
  i64 variables, count, variable_stride, stride;
};

constexpr int HELD = STEP / SHARERS;  // observations that a thread holds
constexpr bool HAS_KINDS = sizeof(Value) == 8 && !IS_FLOAT<Value>;

// Those of NaN and infinities mean nothing.
struct Digits {
  u64 bytes;
  int position;
  u32 ninth = 0;
  double number = 0;  // if it is a float

  Digits() = default;

  INLINE Digits(Value x, char kind) {
    if constexpr (!HAS_KINDS) from_float(double(widen(x)));
    else if (kind == 'f') from_float(bit_cast<double>(x));
    else balance(x), position = 0, ninth = x + HALVES < HALVES && (kind == 'u' || i64(x) > 0);
  }

  // Those at four positions.
  INLINE u32 from(int first) const {
    const u32 down = 8 * (first - position), up = 0 - down;
    const u32 found = down < 64 ? u32(bytes >> down) : up < 32 ? u32(bytes) << up : 0;
    return HAS_KINDS && up + 64 < 32 ? found | ninth << (up + 64) : found;
  }

  // A bit for each that is not zero.
  INLINE u32 used() const { return used(u32(bytes)) | used(bytes >> 32) << 4 | ninth << 8; }

 private:
  static constexpr u64 HALVES = 0x8080808080808080;

  // With 128 added to each digit, they are the bytes of an unsigned number.
  INLINE void balance(u64 amount) { bytes = (amount + HALVES) ^ HALVES; }

  // In units of its first digit it is whole, and under 2^60. Their inverse may be no double.
  INLINE void from_float(double x) {
    position = (int(leading_bits(x) >> 20 & 2047) - 1075) >> 3;
    const double root = power_of_two(-4 * position);
    balance(i64(x * root * root)), number = x;
  }

  static INLINE u32 used(u32 four) {
    const u32 tops = (((four & ~u32(HALVES)) + ~u32(HALVES)) | four) & u32(HALVES);
    return tops * 0x00204081 >> 28;
  }
};

struct Share {
  int variable, sharer;
  i64 team;

  INLINE explicit Share(int variables) {
    const u32 thread = blockIdx.x * BLOCK + threadIdx.x;
    sharer = thread % SHARERS, variable = thread / SHARERS % variables;
    team = thread / SHARERS / variables;
  }

  // Zeros follow the last observation.
  INLINE void load(const Observations& input, i64 step, Digits (&digits)[HELD]) const {
    const i64 first = step * STEP + sharer;
    const int left = smaller<i64>(input.count - first, STEP);
    if (variable == input.variables) {
      UNROLL for (int k = 0; k < HELD; ++k)
        digits[k].bytes = k * SHARERS < left, digits[k].position = 0;
      return;
    }
    const char* at = input.data + variable * input.variable_stride + first * input.stride;
    const char kind = HAS_KINDS ? input.kinds[variable] : 0;
    Stored stored[HELD] = {};
    UNROLL for (int k = 0; k < HELD; ++k, at += SHARERS * input.stride)
      if (k * SHARERS < left) stored[k] = *reinterpret_cast<const Stored*>(at);
    UNROLL for (int k = 0; k < HELD; ++k) digits[k] = Digits(promote(stored[k]), kind);
  }
};

// Sets marks[variable][position - FIRST_POSITION] for each digit that is not zero. A variable's
// last two marks, which no digit reaches, are for NaN and for infinities.
extern "C" __global__ void __launch_bounds__(BLOCK, 4)
    gram_mark(const Observations input, i64 steps, i64 teams, u8* marks) {
  // Each word has 16 positions, and then room for the digits of a value that starts among those.
  constexpr int WORDS = POSITIONS / 16;
  __shared__ u32 used[WORDS][BLOCK];
  const Share share(input.variables);
  if (share.team >= teams) return;
  for (int word = 0; word < WORDS; ++word) used[word][threadIdx.x] = 0;
  bool has_nan = false, has_infinity = false;
  for (i64 step = share.team; step < steps; step += teams) {
    Digits digits[HELD];
    share.load(input, step, digits);
    UNROLL for (const Digits& each : digits) {
      const u32 place = each.position - FIRST_POSITION;
      used[place / 16][threadIdx.x] |= each.used() << place % 16;
      has_nan |= each.number != each.number;
      has_infinity |= fabs(each.number) == bit_cast<double>(2047ull << 52);
    }
  }
  used[WORDS - 1][threadIdx.x] |= has_nan << 14 | has_infinity << 15;
  ROLLED for (int word = 0; word < WORDS; ++word)
    for (u32 bits = used[word][threadIdx.x]; bits; bits &= bits - 1) {
      u8& mark = marks[share.variable * POSITIONS + 16 * word + __ffs(bits) - 1];
      if (!mark) mark = 1;
    }
}

// Byte j of word k becomes byte k of word j.
INLINE void transpose(u32* word) {
  const u32 a = __byte_perm(word[0], word[1], 0x5140), b = __byte_perm(word[0], word[1], 0x7362);
  const u32 c = __byte_perm(word[2], word[3], 0x5140), d = __byte_perm(word[2], word[3], 0x7362);
  word[0] = __byte_perm(a, c, 0x5410), word[1] = __byte_perm(a, c, 0x7632);
  word[2] = __byte_perm(b, d, 0x5410), word[3] = __byte_perm(b, d, 0x7632);
}

// A variable has the slices from firsts[variable] to firsts[variable + 1].
extern "C" __global__ void __launch_bounds__(BLOCK, 4)
    gram_slice(const Observations input, i64 steps, i64 teams, const Slice* slices,
               const int* firsts, i64 groups, Fragment* fragments) {
  const Share share(input.variables + 1);
  if (share.team >= teams) return;
  const int first = firsts[share.variable], end = firsts[share.variable + 1];
  for (i64 step = share.team; step < steps; step += teams) {
    Digits digits[HELD];
    share.load(input, step, digits);
    ROLLED for (int slice = first; slice < end; ++slice) {
      const int position = slices[slice].position;
      u32 word[HELD];
      UNROLL for (int k = 0; k < HELD; ++k) word[k] = digits[k].from(position);
      transpose(word), transpose(word + 4);
      Fragment* const at = fragments + fragment_index(step, groups, slice, share.sharer);
      at[0] = {word[0], word[1], word[4], word[5]};
      at[WARP] = {word[2], word[3], word[6], word[7]};
    }
  }
}
