// Linear layers with weights and inputs of 8 bits, and a scale for each block of 64 of either.
//
// XLM-R has a few channels so large that one scale for a token would leave nothing of the others.
// With blocks, each spoils only its own. The sums of a block are exact in every instruction set.
//
// The instructions multiply unsigned by signed bytes, so a weight is stored with 128 added, and the
// sums start from what takes that out again. AVX2 adds products in 16-bit lanes: one for inputs 0
// and 1 of every four, and one for inputs 2 and 3. By Cauchy-Schwarz, bounds on the Euclidean norms
// of a lane's weights and inputs keep its sum within 16 bits.

#include "tiles.h"

namespace {

constexpr int kBlockInputs = 64;
// Two neighbours, times weights of up to 255, must not saturate 16 bits.
constexpr float kMaxPair = 127.4f;

struct Block {
  float scale;
  int32_t initial_sum;
};

#if defined(__AVX2__) && !defined(__AVX512F__)
int32_t initial_sum(int32_t low_lane, int32_t high_lane) {
  return static_cast<uint16_t>(-128 * low_lane) | static_cast<uint32_t>(-128 * high_lane) << 16;
}

Ints add_dot_products(Ints sums, Ints weights, Ints inputs) {
  const __m256i products = _mm256_maddubs_epi16(__m256i(weights), __m256i(inputs));
  sums = Ints(_mm256_add_epi16(__m256i(sums), products));
  // Otherwise GCC computes all products first, and spills the sums.
  asm("" : "+x"(sums));
  return sums;
}

Ints widen(Ints sums) { return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1))); }
#else
int32_t initial_sum(int32_t low_lane, int32_t high_lane) { return -128 * (low_lane + high_lane); }

Ints add_dot_products(Ints sums, Ints weights, Ints inputs) {
#if defined(__AVX512F__)
  return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(weights), __m512i(inputs)));
#else
  for (int shift = 0; shift < 32; shift += 8) {
    sums += (weights >> shift & 255) * (inputs << (24 - shift) >> 24);
  }
  return sums;
#endif
}

Ints widen(Ints sums) { return sums; }
#endif

template <int kRows>
void multiply_tile(const QuantizedLinear &layer, const QuantizedTokens &tokens, Tile tile,
                   float *result) {
  const int64_t inputs = layer.inputs, count = inputs / kBlockInputs;
  const int8_t *rows = static_cast<const int8_t *>(tokens.values) + tile.first_row * inputs;
  const Block *blocks = static_cast<const Block *>(tokens.scales) + tile.first_row * count;
  const float *scales = layer.scales + tile.column * count;
  Floats totals[kRows][2];
  for (auto &row : totals) std::memcpy(row, layer.bias + tile.column, sizeof row);

  for (int64_t block = 0; block < count; ++block, scales += kPanelWidth) {
    Ints sums[kRows][2];
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      sums[row][0] = sums[row][1] = Ints{} + blocks[row * count + block].initial_sum;
    }
    __builtin_prefetch(scales + count * kPanelWidth, 0, 2);
#pragma GCC unroll 16
    for (int step = 0; step < kBlockInputs / 4; ++step, rows += 4) {
      __builtin_prefetch(tile.ahead, 0, 2);
      const Ints low = load<Ints>(tile.panel), high = load<Ints>(tile.panel + sizeof(Ints));
      tile.ahead += tile.ahead_step;
      tile.panel += 2 * sizeof(Ints);
#pragma GCC unroll 12
      for (int row = 0; row < kRows; ++row) {
        const Ints four = Ints{} + load<int32_t>(rows + row * inputs);
        sums[row][0] = add_dot_products(sums[row][0], low, four);
        sums[row][1] = add_dot_products(sums[row][1], high, four);
      }
    }
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const Floats scale =
            blocks[row * count + block].scale * load<Floats>(scales + half * kLanes);
        totals[row][half] += __builtin_convertvector(widen(sums[row][half]), Floats) * scale;
      }
    }
    // The totals must stay in memory, since the sums need all the registers.
    asm("" : "+m"(totals));
  }
  for (int row = 0; row < kRows; ++row) {
    std::memcpy(result + (tile.first_row + row) * layer.outputs + tile.column, totals[row],
                sizeof totals[row]);
  }
}

// Folds a vector into the values of the two 16-bit lanes.
template <typename Vector, typename Fold>
auto fold_lanes(Vector vector, Fold fold) {
  struct {
    std::remove_reference_t<decltype(vector[0])> low, high;
  } lanes{fold(vector[0], vector[1]), fold(vector[2], vector[3])};
  for (int at = 4; at < kLanes; at += 4) {
    lanes.low = fold(lanes.low, fold(vector[at], vector[at + 1]));
    lanes.high = fold(lanes.high, fold(vector[at + 2], vector[at + 3]));
  }
  return lanes;
}

// Its scale is NaN if any of its values is not finite.
Block quantize(const float *values, float inverse_max_norm, int8_t *rounded) {
  const auto sum = [](auto a, auto b) { return a + b; };
  Ints neighbours, sums = {};
  for (int lane = 0; lane < kLanes; ++lane) neighbours[lane] = lane ^ 1;
  Floats pairs = {}, squares = {};
  for (int at = 0; at < kBlockInputs; at += kLanes) {
    const Floats sizes = Floats(load<Ints>(values + at) & INT32_MAX);
    pairs = larger(pairs, sizes + __builtin_shuffle(sizes, neighbours));
    squares += sizes * sizes;
  }
  const auto pair = fold_lanes(pairs, larger<float>);
  const auto square = fold_lanes(squares, sum);
  if (!__builtin_isfinite(square.low + square.high)) {
    std::memset(rounded, 0, kBlockInputs);
    return {__builtin_nanf(""), 0};
  }
  const float for_norm = __builtin_sqrtf(larger(square.low, square.high)) * inverse_max_norm;
  const float for_pairs = larger(pair.low, pair.high) * (1 / kMaxPair);
  const float scale = larger(larger(for_pairs, for_norm), 1e-20f), factor = 1 / scale;

  int32_t whole[kBlockInputs];
  for (int at = 0; at < kBlockInputs; ++at) whole[at] = round_to_int(values[at] * factor);
  for (int at = 0; at < kBlockInputs; ++at) rounded[at] = whole[at];
  for (int at = 0; at < kBlockInputs; at += kLanes) sums += load<Ints>(whole + at);
  const auto total = fold_lanes(sums, sum);
  return {scale, initial_sum(total.low, total.high)};
}

}  // namespace

extern "C" void EXPORT(quantize_blocks)(const QuantizedLinear &layer, const float *values,
                                        const QuantizedTokens &tokens) {
  const int64_t count = tokens.count * layer.inputs / kBlockInputs;
  const float inverse_max_norm = 1 / layer.max_input_norm;
#pragma omp parallel for if (count >= 64)
  for (int64_t block = 0; block < count; ++block) {
    int8_t *rounded = static_cast<int8_t *>(tokens.values) + block * kBlockInputs;
    static_cast<Block *>(tokens.scales)[block] =
        quantize(values + block * kBlockInputs, inverse_max_norm, rounded);
  }
}

extern "C" void EXPORT(multiply_blocks)(const QuantizedLinear &layer, const QuantizedTokens &tokens,
                                        float *result) {
  for_each_tile(
      layer, tokens.count, layer.inputs, layer.inputs / 4, 4 * kPanelWidth,
      [&](auto rows, const Tile &tile) { multiply_tile<rows>(layer, tokens, tile, result); });
}
