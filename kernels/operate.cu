// One of + - * / on arrays of float32, with a CPU's bits. A thread takes one element.
// A double has over twice a float's digits, so rounding to it first cannot change these results.

extern "C" __global__ void __launch_bounds__(BLOCK)
    operate(const float* left, const float* right, u32* results, i64 symbol, i64 size) {
  const i64 at = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (at >= size) return;
  const double a = widen(left[at]), b = widen(right[at]);
  const double wide = symbol == '+' ? a + b : symbol == '-' ? a - b : symbol == '*' ? a * b : a / b;
  results[at] = double_to_float_bits(wide);
}
