// Linear layers with inputs of 16 bits, weights of 8 or 16, and one scale for each token and for
// each output. The sums are exact, so their order does not matter.

#include "tiles.h"

namespace {

// The largest value whose two bytes are both signed 8-bit numbers, as AMX needs them.
constexpr float kMaxInput = 127 * 256 + 127;

// A lane of these holds a pair of 16-bit numbers.
Ints load_pairs(const int16_t *weights) { return load<Ints>(weights); }

Ints load_pairs(const int8_t *weights) {
#if defined(__AVX512F__)
  return Ints(_mm512_cvtepi8_epi16(load<__m256i>(weights)));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtepi8_epi16(load<__m128i>(weights)));
#else
  using Bytes = int8_t __attribute__((vector_size(2 * kLanes)));
  using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
  return Ints(__builtin_convertvector(load<Bytes>(weights), Shorts));
#endif
}

Ints add_dot_products(Ints sums, Ints a, Ints b) {
#if defined(__AVX512F__)
  return Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  sums += Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  // Otherwise GCC computes all products first, and spills the sums.
  asm("" : "+x"(sums));
  return sums;
#else
  return sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

template <typename Weight, int kRows>
void multiply_tile(const QuantizedLinear &layer, const QuantizedTokens &tokens, Tile tile,
                   float *result) {
  const int64_t inputs = layer.inputs;
  const Weight *panel = reinterpret_cast<const Weight *>(tile.panel);
  const int16_t *rows = static_cast<const int16_t *>(tokens.values) + tile.first_row * inputs;
  const float *row_scales = static_cast<const float *>(tokens.scales) + tile.first_row;
  Ints sums[kRows][2] = {};
#pragma GCC unroll 2
  for (int64_t input = 0; input < inputs; input += 2, panel += 2 * kPanelWidth) {
    __builtin_prefetch(tile.ahead, 0, 2);
    tile.ahead += tile.ahead_step;
    const Ints low = load_pairs(panel), high = load_pairs(panel + kPanelWidth);
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      const Ints pair = Ints{} + load<int32_t>(rows + row * inputs + input);
      sums[row][0] = add_dot_products(sums[row][0], low, pair);
      sums[row][1] = add_dot_products(sums[row][1], high, pair);
    }
  }
#pragma GCC unroll 12
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const int64_t at = tile.column + half * kLanes;
      const Floats scale = row_scales[row] * load<Floats>(layer.scales + at);
      const Floats value =
          __builtin_convertvector(sums[row][half], Floats) * scale + load<Floats>(layer.bias + at);
      std::memcpy(result + (tile.first_row + row) * layer.outputs + at, &value, sizeof value);
    }
  }
}

template <typename Weight>
void multiply(const QuantizedLinear &layer, const QuantizedTokens &tokens, float *result) {
  for_each_tile(layer, tokens.count, 2 * layer.inputs, layer.inputs / 2,
                2 * kPanelWidth * sizeof(Weight), [&](auto rows, const Tile &tile) {
                  multiply_tile<Weight, rows>(layer, tokens, tile, result);
                });
}

// Returns the token's scale, which is NaN if any of its values is not finite.
float quantize(const float *values, int64_t inputs, float max_norm, int16_t *rounded) {
  float largest = 0, squares = 0;
#pragma omp simd reduction(max : largest) reduction(+ : squares)
  for (int64_t input = 0; input < inputs; ++input) {
    largest = larger(largest, __builtin_fabsf(values[input]));
    squares += values[input] * values[input];
  }
  if (!__builtin_isfinite(squares)) {
    std::memset(rounded, 0, inputs * sizeof *rounded);
    return __builtin_nanf("");
  }
  const float scale =
      larger(larger(largest / kMaxInput, __builtin_sqrtf(squares) / max_norm), 1e-20f);
  const float factor = 1 / scale;
#pragma omp simd
  for (int64_t at = 0; at < inputs; ++at) rounded[at] = round_to_int(values[at] * factor);
  return scale;
}

}  // namespace

extern "C" {

void EXPORT(quantize)(const QuantizedLinear &layer, const float *values,
                      const QuantizedTokens &tokens) {
#pragma omp parallel for if (tokens.count >= 16)
  for (int64_t row = 0; row < tokens.count; ++row) {
    int16_t *rounded = static_cast<int16_t *>(tokens.values) + row * layer.inputs;
    static_cast<float *>(tokens.scales)[row] =
        quantize(values + row * layer.inputs, layer.inputs, layer.max_input_norm, rounded);
  }
}

void EXPORT(multiply)(const QuantizedLinear &layer, const QuantizedTokens &tokens, float *result) {
  (layer.weight_bytes == 1 ? multiply<int8_t> : multiply<int16_t>)(layer, tokens, result);
}

// Finishes a product that oneDNN made of the inputs' bytes. `sums` has the rows of the high bytes,
// then those of the low bytes.
void EXPORT(combine)(const QuantizedLinear &layer, const QuantizedTokens &tokens,
                     const uint32_t *sums, float *result) {
#pragma omp parallel for
  for (int64_t row = 0; row < tokens.count; ++row) {
    const uint32_t *high = sums + row * layer.outputs, *low = high + tokens.count * layer.outputs;
    const float scale = static_cast<const float *>(tokens.scales)[row];
#pragma omp simd
    for (int64_t at = 0; at < layer.outputs; ++at) {
      const float sum = static_cast<int32_t>(256 * high[at] + low[at]);
      result[row * layer.outputs + at] = sum * (scale * layer.scales[at]) + layer.bias[at];
    }
  }
}

}  // extern "C"
