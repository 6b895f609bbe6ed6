// Attention in f32 over several ranges of keys, with the online softmax of FlashAttention.
//
// libtorch's kernel takes one contiguous range, so it would need a stream's shared prompt windows
// copied together in every layer. Here each lane of a register is one query. Keys and values are
// then read in place, one number at a time, and the softmax needs no sums across lanes.

#include "kernels.h"

namespace {

constexpr int kMaxHeadSize = 256;
constexpr int kMaxVectors = 3, kTileQueries = kMaxVectors * kLanes;
// This many keys with their scores fit in the L1 cache.
constexpr int kChunkKeys = 32;
// Finite, so that a query whose keys so far are all masked gives no NaN.
constexpr float kLowest = -1e30f;

// Two to the power of `x`, for x <= 0. The polynomial is within 2e-7 on [-0.5, 0.5].
Floats exp2(Floats x) {
  const Floats rounder = Floats{} + 0x1.8p23f;
  const Floats bounded = x < -100 ? Floats{} - 100 : x;
  const Floats shifted = bounded + rounder, fraction = bounded - (shifted - rounder);
  Floats power = Floats{} + 1.5403530e-4f;
  constexpr float kCoefficients[] = {1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f,
                                     2.4022651e-1f, 6.9314718e-1f, 1.0f};
  for (const float coefficient : kCoefficients) power = power * fraction + coefficient;
  return x < -100 ? Floats{} : power * Floats((Ints(shifted) + 127) << 23);
}

// A matrix that is read one number at a time.
struct Numbers {
  const float *data;
  int64_t row_stride, step_stride;
};

// sums[row] = (or +=) the sum over each step of numbers[row][step] * vectors[step]. Meanwhile it
// prefetches as many numbers as it reads, from `ahead` on. In one burst, most would be dropped.
template <int kRows, int kVectors, bool kAdds>
void product_tile(Numbers numbers, int64_t steps, const Floats (*vectors)[kVectors],
                  Floats (*sums)[kVectors], const float *ahead) {
  Floats tile[kRows][kVectors] = {};
#pragma GCC unroll 2
  for (int64_t step = 0; step < steps; ++step, numbers.data += numbers.step_stride) {
    __builtin_prefetch(ahead + step * kRows, 0, 2);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const float number = numbers.data[row * numbers.row_stride];
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) tile[row][v] += number * vectors[step][v];
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = kAdds ? sums[row][v] + tile[row][v] : tile[row][v];
    }
  }
}

// The same for any number of rows.
template <int kVectors, bool kAdds>
void product(int64_t rows, Numbers numbers, int64_t steps, const Floats (*vectors)[kVectors],
             Floats (*sums)[kVectors], const float *ahead) {
  constexpr int kRows = kVectors == 1 ? 8 : 4;
  for (int64_t row = 0; row < rows;) {
    const bool is_whole = row + kRows <= rows;
    const Numbers tile{numbers.data + row * numbers.row_stride, numbers.row_stride,
                       numbers.step_stride};
    if (is_whole) {
      product_tile<kRows, kVectors, kAdds>(tile, steps, vectors, sums + row, ahead + row * steps);
    } else {
      product_tile<1, kVectors, kAdds>(tile, steps, vectors, sums + row, ahead + row * steps);
    }
    row += is_whole ? kRows : 1;
  }
}

float *row_of(const Heads &heads, int64_t row, int64_t head) {
  return heads.data + row * heads.row_stride + head * heads.head_stride;
}

// One head of `count` queries, from the segment's query `first` on.
template <int kVectors>
void attend(const Attention &call, const Segment &segment, int64_t head, int64_t first,
            int64_t count) {
  const int64_t size = call.head_size, key_head = head / (call.query_heads / call.key_heads);
  const KeyRange *ranges = call.ranges + segment.first_range;
  const int64_t first_row = segment.first_query + first;
  Floats queries[kMaxHeadSize][kVectors], output[kMaxHeadSize][kVectors];
  std::memset(queries, 0, size * sizeof queries[0]);
  std::memset(output, 0, size * sizeof output[0]);
  const float scale = 1.44269504f / __builtin_sqrtf(size);
  for (int64_t query = 0; query < count; ++query) {
    const float *row = row_of(call.queries, first_row + query, head);
    for (int64_t at = 0; at < size; ++at)
      queries[at][query / kLanes][query % kLanes] = row[at] * scale;
  }

  // Positions count from this tile's first query, so earlier keys have negative ones.
  int64_t position = segment.queries - first;
  for (int64_t index = 0; index < segment.ranges; ++index) position -= ranges[index].count;
  Floats highest[kVectors], total[kVectors] = {}, scores[kChunkKeys][kVectors];
  Ints lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  for (Floats &each : highest) each = Floats{} + kLowest;

  for (int64_t index = 0; index < segment.ranges; position += ranges[index++].count) {
    const KeyRange &range = ranges[index];
    for (int64_t start = 0; start < range.count; start += kChunkKeys) {
      const int64_t chunk = smaller<int64_t>(kChunkKeys, range.count - start),
                    at = position + start;
      if (call.reach >= 0 && (at + chunk <= -call.reach || at >= count + call.reach)) continue;
      const Numbers keys{row_of(range.keys, start, key_head), range.keys.row_stride, 1};
      const Numbers values{row_of(range.values, start, key_head), 1, range.values.row_stride};
      product<kVectors, false>(chunk, keys, size, queries, scores, values.data);

      for (int v = 0; v < kVectors; ++v) {
        for (int64_t key = 0; call.reach >= 0 && key < chunk; ++key) {
          const Ints distance = lanes + static_cast<int32_t>(v * kLanes - at - key);
          const int32_t reach = call.reach;
          const Ints is_far = (distance > reach) | (distance < -reach);
          scores[key][v] = is_far ? Floats{} - __builtin_inff() : scores[key][v];
        }
        Floats peak = highest[v];
        for (int64_t key = 0; key < chunk; ++key) peak = larger(scores[key][v], peak);
        const Floats shrink = exp2(highest[v] - peak);
        Floats sum = {};
        for (int64_t key = 0; key < chunk; ++key)
          sum += scores[key][v] = exp2(scores[key][v] - peak);
        for (int64_t row = 0; row < size; ++row) output[row][v] *= shrink;
        highest[v] = peak;
        total[v] = total[v] * shrink + sum;
      }

      const bool has_next_range = start + chunk == range.count && index + 1 < segment.ranges;
      const float *next_keys = has_next_range ? row_of(ranges[index + 1].keys, 0, key_head)
                                              : row_of(range.keys, start + chunk, key_head);
      product<kVectors, true>(size, values, chunk, scores, output, next_keys);
    }
  }

  for (int64_t at = 0; at < size; ++at) {
    for (int v = 0; v < kVectors; ++v) output[at][v] /= total[v];
  }
  for (int64_t query = 0; query < count; ++query) {
    float *row = row_of(call.output, first_row + query, head);
    for (int64_t at = 0; at < size; ++at) row[at] = output[at][query / kLanes][query % kLanes];
  }
}

}  // namespace

extern "C" void EXPORT(attend)(const Attention &call) {
  constexpr decltype(&attend<1>) kByVectors[kMaxVectors] = {attend<1>, attend<2>, attend<3>};
  // A head at a time, so that streams which share a window find it in the CPU's cache.
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t head = 0; head < call.query_heads; ++head) {
    for (int64_t index = 0; index < call.segment_count; ++index) {
      const Segment &segment = call.segments[index];
      for (int64_t first = 0, count; first < segment.queries; first += count) {
        const int64_t left = segment.queries - first;
        // Two vectors and two are faster than three and one.
        count = left > kTileQueries && left <= 4 * kLanes ? 2 * kLanes
                                                          : smaller<int64_t>(left, kTileQueries);
        kByVectors[(count - 1) / kLanes](call, segment, head, first, count);
      }
    }
  }
}

// Copies each segment's own keys and values to the end of its last range.
extern "C" void EXPORT(store)(const Attention &call, const Heads &keys, const Heads &values) {
  const size_t bytes = call.head_size * sizeof(float);
#pragma omp parallel for schedule(dynamic)
  for (int64_t head = 0; head < call.key_heads; ++head) {
    for (int64_t index = 0; index < call.segment_count; ++index) {
      const Segment &segment = call.segments[index];
      const KeyRange &own = call.ranges[segment.first_range + segment.ranges - 1];
      for (int64_t token = 0; token < segment.queries; ++token) {
        const int64_t row = segment.first_query + token, slot = own.count - segment.queries + token;
        std::memcpy(row_of(own.keys, slot, head), row_of(keys, row, head), bytes);
        std::memcpy(row_of(own.values, slot, head), row_of(values, row, head), bytes);
      }
    }
  }
}
