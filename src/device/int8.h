// Linear layers over 8-bit weights, with AVX2. Plain arrays only, so that it compiles quickly.
//
// Inputs keep up to 16 bits, with a scale for each token. XLM-R's outlier channels would leave
// nothing of the others in 8, and without VNNI a 16-bit product is as fast. No token's result
// depends on another's.

#pragma once

#include <cstdint>

namespace int8 {

// A panel is `[pairs of inputs, kPanelWidth, 2]`.
constexpr int64_t kPanelWidth = 16;

bool is_supported();

// Rounds one token's `inputs` values, and returns their scale: NaN if any is not finite.
float quantize(const float *values, int64_t inputs, int16_t *rounded);

struct Tokens {
  const int16_t *rounded;  // [count, 2 * pairs]
  const float *scales;
  int64_t count, pairs;
};

// Writes one panel's outputs for each token, `stride` apart.
void multiply(const Tokens &tokens, const int8_t *panel, const float *scales, const float *bias,
              float *outputs, int64_t stride);

}  // namespace int8
