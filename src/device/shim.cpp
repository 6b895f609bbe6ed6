// The parts of libtorch that tch does not bind. shim.rs is the safe face of this file.

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "int8.h"

namespace {

thread_local std::string last_error;

// An exception must not unwind into Rust, so a failure is a null and a message.
template <typename Operation>
at::Tensor *guarded(Operation operation) noexcept {
  try {
    return new at::Tensor(operation());
  } catch (const c10::Error &error) {
    last_error = error.what_without_backtrace();
  } catch (const std::exception &error) {
    last_error = error.what();
  } catch (...) {
    last_error = "unknown C++ exception";
  }
  return nullptr;
}

// oneDNN compiles and keeps a kernel for each number of rows, so that number is bounded.
constexpr int64_t kTileRows = 48;
constexpr size_t kHugePageBytes = 2 << 20;

// Threads take panels as they come free, so one that is interrupted does not hold up the rest.
template <typename Operation>
void for_each_panel(int64_t count, Operation operation) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, count, 1, [&](int64_t, int64_t) {
    for (int64_t panel; (panel = next.fetch_add(1)) < count;) operation(panel);
  });
}

void check_layout(at::TensorList tensors) {
  for (const at::Tensor &tensor : tensors) {
    TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous(), "expected a contiguous CPU tensor");
  }
}

// Adds `input` times the panels to `sums`. Each panel is read from memory once.
void add_product(const at::Tensor &sums, const at::Tensor &input, const at::Tensor &panels) {
  const int64_t rows = input.size(0), inputs = input.size(1), outputs = sums.size(1);
  const int64_t count = panels.size(0), width = panels.size(2);
  TORCH_CHECK(panels.sizes() == at::IntArrayRef({(outputs + width - 1) / width, inputs, width}),
              "the input does not fit the packed weight");
  check_layout({sums, input, panels});
  const float *left = input.const_data_ptr<float>(), *right = panels.const_data_ptr<float>();
  float *result = sums.mutable_data_ptr<float>();

  for_each_panel(count, [&](int64_t panel) {
    const int64_t column = panel * width;
    for (int64_t row = 0; row < rows; row += kTileRows) {
      at::native::cpublas::brgemm(std::min(kTileRows, rows - row),
                                  std::min(width, outputs - column), inputs, /*ld_a=*/inputs,
                                  /*ld_b=*/width, /*ld_c=*/outputs, /*add_C=*/true,
                                  left + row * inputs, right + column * inputs,
                                  result + row * outputs + column);
    }
  });
}

at::Tensor int8_product(const at::Tensor &input, const at::Tensor &panels, const at::Tensor &scales,
                        const at::Tensor &bias) {
  constexpr int64_t kWidth = int8::kPanelWidth, kRowsWorthAThread = 32;
  const int64_t rows = input.size(0), inputs = input.size(1), outputs = bias.size(0);
  TORCH_CHECK(inputs % 2 == 0 && outputs % kWidth == 0 && scales.sizes() == bias.sizes() &&
                  panels.sizes() == at::IntArrayRef({outputs / kWidth, inputs / 2, kWidth, 2}),
              "the input does not fit the packed weight");
  check_layout({input, panels, scales, bias});
  const at::Tensor rounded = at::empty(input.sizes(), at::kShort);
  const at::Tensor own_scales = at::empty({rows}, at::kFloat);
  const at::Tensor result = at::empty({rows, outputs}, at::kFloat);

  const float *values = input.const_data_ptr<float>();
  int16_t *shorts = rounded.mutable_data_ptr<int16_t>();
  float *row_scales = own_scales.mutable_data_ptr<float>();
  at::parallel_for(0, rows, kRowsWorthAThread, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      row_scales[row] = int8::quantize(values + row * inputs, inputs, shorts + row * inputs);
    }
  });

  const int8::Tokens tokens{shorts, row_scales, rows, inputs / 2};
  const int8_t *weights = panels.const_data_ptr<int8_t>();
  const float *factors = scales.const_data_ptr<float>(), *offsets = bias.const_data_ptr<float>();
  float *sums = result.mutable_data_ptr<float>();
  for_each_panel(outputs / kWidth, [&](int64_t panel) {
    const int64_t column = panel * kWidth;
    int8::multiply(tokens, weights + column * inputs, factors + column, offsets + column,
                   sums + column, outputs);
  });
  return result;
}

}  // namespace

extern "C" {

const char *spanwatch_last_error() noexcept { return last_error.c_str(); }

at::Tensor *spanwatch_copy_to_huge_pages(const at::Tensor *source) noexcept {
  return guarded([&] {
    // A mapping of its own: in malloc's heap, the hint would outlive the tensor, and the huge pages
    // would keep freed memory resident.
    const size_t bytes = source->nbytes(), mapped = bytes + kHugePageBytes;
    void *mapping =
        mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TORCH_CHECK(mapping != MAP_FAILED, "cannot allocate memory");
    void *memory = mapping;
    size_t room = mapped;
    std::align(kHugePageBytes, bytes, memory, room);
    // Only a hint: where it fails, ordinary pages do.
    madvise(memory, bytes, MADV_HUGEPAGE);
    const auto unmap = [=](void *) { munmap(mapping, mapped); };
    return at::from_blob(memory, source->sizes(), unmap, source->dtype()).copy_(*source);
  });
}

at::Tensor *spanwatch_packed_linear(const at::Tensor *input, const at::Tensor *panels,
                                    const at::Tensor *bias) noexcept {
  return guarded([&] {
    TORCH_CHECK(input->dim() == 2 && panels->dim() == 3 && panels->size(2) > 0 && bias->dim() == 1,
                "expected a matrix, panels and a vector");
    at::Tensor sums = bias->expand({input->size(0), -1}).clone(at::MemoryFormat::Contiguous);
    add_product(sums, input->contiguous(), *panels);
    return sums;
  });
}

bool spanwatch_has_int8() noexcept { return int8::is_supported(); }

at::Tensor *spanwatch_int8_linear(const at::Tensor *input, const at::Tensor *panels,
                                  const at::Tensor *scales, const at::Tensor *bias) noexcept {
  return guarded([&] {
    TORCH_CHECK(int8::is_supported(), "int8 needs a CPU with AVX2");
    TORCH_CHECK(input->dim() == 2 && bias->dim() == 1, "expected a matrix and a vector");
    return int8_product(input->contiguous(), *panels, *scales, *bias);
  });
}

at::Tensor *spanwatch_flash_attention(const at::Tensor *queries, const at::Tensor *keys,
                                      const at::Tensor *values, const at::Tensor *query_starts,
                                      const at::Tensor *key_starts, const at::Tensor *key_counts,
                                      int64_t max_queries, int64_t max_keys,
                                      int64_t reach) noexcept {
  return guarded([&] {
    const auto window = reach < 0 ? std::nullopt : std::optional(reach);
    return std::get<0>(at::_flash_attention_forward(
        *queries, *keys, *values, *query_starts, *key_starts, max_queries, max_keys,
        /*dropout_p=*/0.0, /*is_causal=*/false, /*return_debug_mask=*/false,
        /*scale=*/std::nullopt, /*window_size_left=*/window, /*window_size_right=*/window,
        /*seqused_k=*/*key_counts));
  });
}

}  // extern "C"
