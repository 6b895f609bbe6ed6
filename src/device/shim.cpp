// The parts of libtorch that tch does not bind. shim.rs is the safe face of this file.

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cpu/Utils.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda_graph.h"

// How flash attention takes ranges of keys is observed and not documented, so another version of
// the operator needs a new look.
static_assert(
    std::string_view(at::_ops::_flash_attention_forward::schema_str) ==
    "_flash_attention_forward(Tensor query, Tensor key, Tensor value, Tensor? cum_seq_q, "
    "Tensor? cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, "
    "bool return_debug_mask, *, float? scale=None, SymInt? window_size_left=None, "
    "SymInt? window_size_right=None, Tensor? seqused_k=None, Tensor? alibi_slopes=None) -> "
    "(Tensor output, Tensor softmax_logsumexp, Tensor rng_state, Tensor unused, "
    "Tensor debug_attn_mask)");

// Graphs that share their memory, and the stream that they are captured on. Capture refuses the
// default stream.
struct GraphPool {
  c10::Device device;
  c10::Stream stream;
  c10::MempoolId_t memory;
  std::vector<std::unique_ptr<CudaGraph>> graphs;
};

namespace {

thread_local std::string last_error;

// An exception must not unwind into Rust, so a failure is a null or a false, and a message.
template <typename Operation>
auto guarded(Operation operation) noexcept -> decltype(operation()) {
  try {
    return operation();
  } catch (const c10::Error &error) {
    last_error = error.what_without_backtrace();
  } catch (const std::exception &error) {
    last_error = error.what();
  } catch (...) {
    last_error = "unknown C++ exception";
  }
  return {};
}

// tch numbers GPUs from 0, and gives the CPU a negative index.
c10::Device device_at(int index) {
  return index < 0 ? c10::Device(at::kCPU) : c10::Device(at::kCUDA, index);
}

void synchronize(c10::Device device) {
  if (device.is_cuda()) c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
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

// A step of the backward pass that Rust computes. `call` sets `result`, or returns false.
using Backward = bool (*)(void *state, const at::Tensor *gradient, at::Tensor *result);

struct CallbackBackward : torch::autograd::Node {
  Backward call;
  std::shared_ptr<void> state;

  torch::autograd::variable_list apply(torch::autograd::variable_list &&gradients) override {
    at::Tensor result;
    TORCH_CHECK(call(state.get(), &gradients.at(0), &result), "a layer's backward pass failed");
    return {result};
  }
};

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
    const at::Tensor copy = at::from_blob(memory, source->sizes(), unmap, source->dtype());
    return new at::Tensor(copy.copy_(*source));
  });
}

at::Tensor *spanwatch_packed_linear(const at::Tensor *input, const at::Tensor *panels,
                                    const at::Tensor *bias) noexcept {
  return guarded([&] {
    TORCH_CHECK(input->dim() == 2 && panels->dim() == 3 && panels->size(2) > 0 && bias->dim() == 1,
                "expected a matrix, panels and a vector");
    at::Tensor sums = bias->expand({input->size(0), -1}).clone(at::MemoryFormat::Contiguous);
    add_product(sums, input->contiguous(), *panels);
    return new at::Tensor(sums);
  });
}

// It owns `state` from here on, also if it fails.
bool spanwatch_set_backward(const at::Tensor *input, const at::Tensor *output, Backward call,
                            void *state, void (*drop)(void *)) noexcept {
  return guarded([&] {
    std::shared_ptr<void> owned(state, drop);
    const std::shared_ptr<CallbackBackward> node(new CallbackBackward, torch::autograd::deleteNode);
    node->call = call;
    node->state = std::move(owned);
    node->set_next_edges(torch::autograd::collect_next_edges(*input));
    torch::autograd::set_history(*output, node);
    return true;
  });
}

void spanwatch_assign(at::Tensor *target, const at::Tensor *source) noexcept { *target = *source; }

void spanwatch_keep_freed_memory() noexcept {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
}

bool spanwatch_has_amx() noexcept { return guarded(at::cpu::init_amx); }

void spanwatch_configure_cuda() noexcept {
  // On an H100, SDPA would otherwise pick cuDNN. That compiles a kernel for each new length, and
  // its compiler needs a library that only Python's torch package preloads.
  at::globalContext().setSDPUseCuDNN(false);
  // Sums in bf16 would make a score depend more on its batch.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
}

bool spanwatch_uses_cudnn_sdpa() noexcept { return at::globalContext().userEnabledCuDNNSDP(); }

bool spanwatch_synchronize(int device) noexcept {
  return guarded([&] { return synchronize(device_at(device)), true; });
}

bool spanwatch_upload(const int32_t *numbers, int64_t count, const at::Tensor *buffer) noexcept {
  return guarded([&] {
    // libtorch reuses a block of pinned memory only once the copy from it has ended.
    const at::Tensor staged =
        at::empty({count}, at::TensorOptions(at::kInt).pinned_memory(buffer->is_cuda()));
    std::copy_n(numbers, count, staged.mutable_data_ptr<int32_t>());
    buffer->copy_(staged, /*non_blocking=*/true);
    return true;
  });
}

bool spanwatch_has_flash_attention(int device) noexcept {
  return guarded([&] {
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow("aten::_flash_attention_forward", "")
        .hasKernelForDispatchKey(device < 0 ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA);
  });
}

at::Tensor *spanwatch_flash_attention(const at::Tensor *queries, const at::Tensor *keys,
                                      const at::Tensor *values, const at::Tensor *query_starts,
                                      const at::Tensor *key_starts, const at::Tensor *key_counts,
                                      int64_t max_queries, int64_t max_keys, int64_t reach,
                                      at::Tensor *log_sums) noexcept {
  return guarded([&] {
    const auto window = reach < 0 ? std::nullopt : std::optional(reach);
    const auto results = at::_flash_attention_forward(
        *queries, *keys, *values, *query_starts, *key_starts, max_queries, max_keys,
        /*dropout_p=*/0.0, /*is_causal=*/false, /*return_debug_mask=*/false,
        /*scale=*/std::nullopt, /*window_size_left=*/window, /*window_size_right=*/window,
        /*seqused_k=*/*key_counts);
    *log_sums = std::get<1>(results);
    return new at::Tensor(std::get<0>(results));
  });
}

GraphPool *spanwatch_graph_pool_new(int index) noexcept {
  return guarded([&] {
    const c10::Device device = device_at(index);
    const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getNewStream(device);
    return new GraphPool{device, stream, CudaGraph::new_pool(), {}};
  });
}

void spanwatch_graph_pool_free(GraphPool *pool) noexcept { delete pool; }

// Adds a graph of what `pass` launches. It calls `pass` twice, and its caller keeps any error.
bool spanwatch_graph_capture(GraphPool *pool, void (*pass)(void *), void *state) noexcept {
  return guarded([&] {
    synchronize(pool->device);
    const c10::StreamGuard on_own_stream(pool->stream);
    // Libraries allocate their workspaces at a stream's first use, which a capture forbids.
    pass(state);
    synchronize(pool->device);
    auto graph = std::make_unique<CudaGraph>();
    graph->capture_begin(pool->memory);
    pass(state);
    graph->capture_end();
    pool->graphs.push_back(std::move(graph));
    return true;
  });
}

bool spanwatch_graph_replay(GraphPool *pool, size_t graph) noexcept {
  return guarded([&] { return pool->graphs.at(graph)->replay(), true; });
}

}  // extern "C"
