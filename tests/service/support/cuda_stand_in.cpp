// CPU stand-ins for the two parts of libtorch that only a GPU has: flash attention and CUDA graphs.
// Preloaded into the real binary, they make it take its GPU path.
//
// They are stricter than the real ones, so that what would be silently wrong on a GPU fails here.
// STAND_IN_FAULT=flash or STAND_IN_FAULT=graphs makes that one give wrong results.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <torch/library.h>

#include <cstdio>
#include <cstdlib>

namespace {

using at::Tensor;

bool has_fault(std::string_view name) {
  const char *fault = std::getenv("STAND_IN_FAULT");
  return fault != nullptr && fault == name;
}

// It checks what `mha_varlen_fwd` does, but for the device and for f32, which allows tighter
// tolerances. It also checks what that leaves to its caller: bounds, true maxima and alignment.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> flash_attention(
    const Tensor &queries, const Tensor &keys, const Tensor &values,
    const std::optional<Tensor> &query_starts, const std::optional<Tensor> &key_starts,
    int64_t max_queries, int64_t max_keys, double dropout, bool is_causal, bool debug_mask,
    std::optional<double> scale, std::optional<int64_t> left, std::optional<int64_t> right,
    const std::optional<Tensor> &key_counts, const std::optional<Tensor> &alibi) {
  TORCH_CHECK(dropout == 0 && !is_causal && !debug_mask && !scale && !alibi);
  const int64_t sequences = query_starts->numel() - 1, total = queries.size(0);
  const int64_t heads = queries.size(1), size = queries.size(2);
  TORCH_CHECK(sequences > 0, "batch size must be positive");
  TORCH_CHECK(size % 8 == 0 && size <= 256, "head_size must be a multiple of 8");
  TORCH_CHECK(heads % keys.size(1) == 0 && keys.sizes() == values.sizes() && keys.size(2) == size);
  TORCH_CHECK(max_queries > 1, "the path for single queries lays its results out differently");
  for (const Tensor &operand : {queries, keys, values}) {
    TORCH_CHECK(operand.dim() == 3 && operand.dtype() == queries.dtype() && operand.stride(2) == 1);
    for (const int64_t elements :
         {operand.storage_offset(), operand.stride(0), operand.stride(1)}) {
      TORCH_CHECK(elements % 8 == 0, "a row must be aligned to 16 bytes in bf16");
    }
  }
  const auto numbers = [](const std::optional<Tensor> &tensor, int64_t count) {
    TORCH_CHECK(tensor->dim() == 1 && tensor->numel() == count && tensor->is_contiguous());
    return tensor->const_data_ptr<int32_t>();
  };
  const int32_t *first_query = numbers(query_starts, sequences + 1);
  const int32_t *first_key = numbers(key_starts, sequences + 1);
  const int32_t *counts = numbers(key_counts, sequences);

  // Rows of no sequence are left unwritten on a GPU.
  const Tensor output = at::full(queries.sizes(), NAN, queries.options());
  const Tensor log_sums = at::full({heads, total}, NAN, at::kFloat);
  for (int64_t index = 0; index < sequences; ++index) {
    const int64_t first = first_query[index], asking = first_query[index + 1] - first;
    const int64_t start = has_fault("flash") ? 0 : first_key[index], seen = counts[index];
    TORCH_CHECK(first >= 0 && asking >= 0 && first + asking <= total, "queries out of bounds");
    if (asking == 0) continue;
    TORCH_CHECK(start >= 0 && start + seen <= keys.size(0), "keys out of bounds");
    TORCH_CHECK(asking <= max_queries && seen <= max_keys, "a maximum is too small");
    TORCH_CHECK(seen > 0, "an empty range has a log-sum-exp of plus infinity");
    const auto by_head = [&](const Tensor &all, int64_t row, int64_t rows) {
      return all.narrow(0, row, rows)
          .to(at::kFloat)
          .repeat_interleave(heads / all.size(1), 1)
          .transpose(0, 1);
    };
    Tensor scores = by_head(queries, first, asking)
                        .matmul(by_head(keys, start, seen).mT())
                        .div(std::sqrt(size));
    // The last query stands at the last key.
    const Tensor ahead = at::arange(seen).sub(at::arange(seen - asking, seen).unsqueeze(1));
    if (left) scores.masked_fill_(ahead.lt(-*left), -INFINITY);
    if (right) scores.masked_fill_(ahead.gt(*right), -INFINITY);
    output.narrow(0, first, asking)
        .copy_(scores.softmax(2).matmul(by_head(values, start, seen)).transpose(0, 1));
    log_sums.narrow(1, first, asking).copy_(scores.logsumexp(2));
  }
  return {output, log_sums, at::empty({0}), at::empty({0}), at::empty({0})};
}

// As in a real graph, an operator keeps the scalars and the memory that it had when it was
// captured.
struct Launch {
  c10::OperatorHandle operation;
  torch::jit::Stack arguments, results;
};

constexpr auto kCapturing = c10::DispatchKey::TESTING_ONLY_GenericMode;
thread_local std::vector<Launch> *capturing = nullptr;

void capture(const c10::OperatorHandle &operation, torch::jit::Stack *stack) {
  const c10::impl::ExcludeDispatchKeyGuard only_outermost(kCapturing);
  const torch::jit::Stack arguments = *stack;
  operation.callBoxed(stack);
  for (const c10::IValue &result : *stack) {
    TORCH_CHECK(result.isTensor(), operation.operator_name().name, " reads back during a capture");
  }
  capturing->push_back({operation, arguments, *stack});
}

void launch_again(const Launch &launch) {
  torch::jit::Stack stack = launch.arguments;
  launch.operation.callBoxed(&stack);
  for (size_t index = 0; index < stack.size(); ++index) {
    const Tensor &result = stack[index].toTensor(), &captured = launch.results[index].toTensor();
    // A view, or the result of an operator that works in place, is where it belongs already.
    if (!result.is_alias_of(captured)) captured.copy_(result);
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_flash_attention_forward", flash_attention);
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&capture>());
}

enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal = 1 };

namespace at::cuda {

struct CUDAGraph {
  explicit CUDAGraph(bool keep_graph);
  ~CUDAGraph();
  void capture_begin(c10::MempoolId_t pool, cudaStreamCaptureMode mode);
  void capture_end();
  void replay();

  std::vector<Launch> launches;
};

c10::MempoolId_t graph_pool_handle() { return {0, 7}; }

CUDAGraph::CUDAGraph(bool) {}
CUDAGraph::~CUDAGraph() = default;

void CUDAGraph::capture_begin(c10::MempoolId_t pool, cudaStreamCaptureMode mode) {
  TORCH_CHECK(pool == graph_pool_handle() && mode == cudaStreamCaptureModeThreadLocal &&
              !capturing);
  capturing = &launches;
  c10::impl::tls_set_dispatch_key_included(kCapturing, true);
}

void CUDAGraph::capture_end() {
  c10::impl::tls_set_dispatch_key_included(kCapturing, false);
  capturing = nullptr;
}

void CUDAGraph::replay() {
  std::fputs("stand-in: replay\n", stderr);
  if (has_fault("graphs")) return;
  for (const Launch &launch : launches) launch_again(launch);
}

}  // namespace at::cuda
