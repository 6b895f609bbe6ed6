// The parts of libtorch that tch does not bind. shim.rs is the safe face of this file.

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/from_blob.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <string>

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

// Adds `input` times the panels to `sums`. Each panel is read from memory once.
void add_product(const at::Tensor &sums, const at::Tensor &input, const at::Tensor &panels) {
  const int64_t rows = input.size(0), inputs = input.size(1), outputs = sums.size(1);
  const int64_t count = panels.size(0), width = panels.size(2);
  TORCH_CHECK(panels.sizes() == at::IntArrayRef({(outputs + width - 1) / width, inputs, width}),
              "the input does not fit the packed weight");
  for (const at::Tensor &tensor : {sums, input, panels}) {
    TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous(), "expected a contiguous CPU tensor");
  }
  const float *left = input.const_data_ptr<float>(), *right = panels.const_data_ptr<float>();
  float *result = sums.mutable_data_ptr<float>();

  // Threads take panels as they come free, so one that is interrupted does not hold up the rest.
  std::atomic<int64_t> next_column = 0;
  at::parallel_for(0, count, 1, [&](int64_t, int64_t) {
    for (int64_t column; (column = next_column.fetch_add(width)) < outputs;) {
      for (int64_t row = 0; row < rows; row += kTileRows) {
        at::native::cpublas::brgemm(std::min(kTileRows, rows - row),
                                    std::min(width, outputs - column), inputs, /*ld_a=*/inputs,
                                    /*ld_b=*/width, /*ld_c=*/outputs, /*add_C=*/true,
                                    left + row * inputs, right + column * inputs,
                                    result + row * outputs + column);
      }
    }
  });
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
