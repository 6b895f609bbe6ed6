// The CPU kernels, over plain arrays. `../cpu.rs` mirrors these types and checks every size.
//
// build.rs compiles each source file once for each instruction set, and ISA names that set. No
// token's result depends on another token of the batch, so batching never changes a score.

#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include <cstdint>
#include <cstring>

#define JOIN(name, isa) spanwatch_##name##_##isa
#define EXPORT_FOR(name, isa) JOIN(name, isa)
#define EXPORT(name) EXPORT_FOR(name, ISA)

struct QuantizedLinear {
  // [panels, steps, panel width, the 2 or 4 inputs of a step]
  const void *panels;
  const float *scales;  // [panels, blocks of inputs, panel width]
  const float *bias;
  int64_t inputs, outputs, weight_bytes;
  float max_input_norm;  // Quantized inputs within this Euclidean norm overflow no sum.
};

struct QuantizedTokens {
  void *values;  // [count, inputs]
  void *scales;  // Up to 8 bytes for each block of each token.
  int64_t count;
};

// A `[rows, heads, head size]` array whose last axis is contiguous.
struct Heads {
  float *data;
  int64_t row_stride, head_stride;
};

struct KeyRange {
  Heads keys, values;
  int64_t count;
};

// A run of queries. They see `ranges` end to end, and the last query stands at the last key.
struct Segment {
  int64_t first_query, queries, first_range, ranges;
};

struct Attention {
  Heads queries, output;
  const Segment *segments;
  const KeyRange *ranges;
  int64_t segment_count, query_heads, key_heads, head_size;
  int64_t reach;  // Negative in a global layer.
};

// Helpers have internal linkage, and no function comes from the C++ library. Otherwise the linker
// could keep the copy that was compiled for an instruction set which the CPU lacks.
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

template <typename T>
T smaller(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
T larger(T a, T b) {
  return a > b ? a : b;
}

inline int32_t round_to_int(float value) { return value + __builtin_copysignf(0.5f, value); }

template <typename T>
T load(const void *source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

}  // namespace
