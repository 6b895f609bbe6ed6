#include "int8.h"

#include <immintrin.h>

#include <algorithm>
#include <cmath>

#define AVX2 __attribute__((target("avx2,fma")))

namespace int8 {
namespace {

// Two registers of sums for each, which with the operands fills all sixteen.
constexpr int kTileRows = 6;
// Rounded magnitudes that add up to this cannot overflow 32 bits, whatever the weights.
constexpr float kLargestTotal = 16e6f;

template <int kRows>
AVX2 void tile(const Tokens &tokens, int64_t first, const int8_t *panel, const float *scales,
               const float *bias, float *outputs, int64_t stride) {
  const int64_t inputs = 2 * tokens.pairs;
  const int16_t *rows = tokens.rounded + first * inputs;
  __m256i sums[kRows][2] = {};
  for (int64_t input = 0; input < inputs; input += 2, panel += 2 * kPanelWidth) {
    const __m128i *weights = reinterpret_cast<const __m128i *>(panel);
    const __m256i low = _mm256_cvtepi8_epi16(_mm_loadu_si128(weights));
    const __m256i high = _mm256_cvtepi8_epi16(_mm_loadu_si128(weights + 1));
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const __m256i pair = _mm256_broadcastd_epi32(_mm_loadu_si32(rows + row * inputs + input));
      sums[row][0] = _mm256_add_epi32(sums[row][0], _mm256_madd_epi16(low, pair));
      sums[row][1] = _mm256_add_epi32(sums[row][1], _mm256_madd_epi16(high, pair));
      // Otherwise GCC computes all products first, and spills the sums.
      asm("" : "+x"(sums[row][0]), "+x"(sums[row][1]));
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    const __m256 own = _mm256_set1_ps(tokens.scales[first + row]);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const __m256 scale = _mm256_mul_ps(own, _mm256_loadu_ps(scales + 8 * half));
      const __m256 sum = _mm256_cvtepi32_ps(sums[row][half]);
      _mm256_storeu_ps(outputs + (first + row) * stride + 8 * half,
                       _mm256_fmadd_ps(sum, scale, _mm256_loadu_ps(bias + 8 * half)));
    }
  }
}

}  // namespace

bool is_supported() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

AVX2 float quantize(const float *values, int64_t inputs, int16_t *rounded) {
  float largest = 0, total = 0;
#pragma omp simd reduction(max : largest) reduction(+ : total)
  for (int64_t input = 0; input < inputs; ++input) {
    largest = std::max(largest, std::abs(values[input]));
    total += std::abs(values[input]);
  }
  if (!std::isfinite(total)) {
    std::fill_n(rounded, inputs, 0);
    return NAN;
  }
  const float scale = std::max({largest / INT16_MAX, total / kLargestTotal, 1e-30f});
  const float factor = 1 / scale;
#pragma omp simd
  for (int64_t input = 0; input < inputs; ++input) {
    const float scaled = values[input] * factor;
    rounded[input] = static_cast<int32_t>(scaled + std::copysign(0.5f, scaled));
  }
  return scale;
}

void multiply(const Tokens &tokens, const int8_t *panel, const float *scales, const float *bias,
              float *outputs, int64_t stride) {
  constexpr decltype(&tile<1>) kTiles[kTileRows] = {tile<1>, tile<2>, tile<3>,
                                                    tile<4>, tile<5>, tile<6>};
  for (int64_t first = 0; first < tokens.count; first += kTileRows) {
    const int64_t rows = std::min<int64_t>(kTileRows, tokens.count - first);
    kTiles[rows - 1](tokens, first, panel, scales, bias, outputs, stride);
  }
}

}  // namespace int8
