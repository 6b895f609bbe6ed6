// libtorch's `at::cuda::CUDAGraph`, looked up at run time.
//
// Including its header would need CUDA's toolkit, and linking it would stop the binary from
// starting without NVIDIA's libraries. A test checks these names against libtorch_cuda.so.

#pragma once

#include <c10/core/Allocator.h>
#include <c10/util/Exception.h>
#include <dlfcn.h>

#include <cstddef>

class CudaGraph {
 public:
  static c10::MempoolId_t new_pool() {
    return find<c10::MempoolId_t()>("_ZN2at4cuda17graph_pool_handleEv")();
  }

  CudaGraph() {
    find<void(void *, bool)>("_ZN2at4cuda9CUDAGraphC1Eb")(object_, /*keep_graph=*/false);
  }
  CudaGraph(const CudaGraph &) = delete;
  ~CudaGraph() { destroy_(object_); }

  void capture_begin(c10::MempoolId_t pool) {
    // cudaStreamCaptureModeThreadLocal, so that other threads may use CUDA meanwhile.
    constexpr int kThreadLocal = 1;
    find<void(void *, c10::MempoolId_t, int)>(
        "_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode")(object_, pool,
                                                                                   kThreadLocal);
  }

  void capture_end() { find<Method>("_ZN2at4cuda9CUDAGraph11capture_endEv")(object_); }
  void replay() { replay_(object_); }

 private:
  using Method = void(void *);

  template <typename Function>
  static Function *find(const char *symbol) {
    void *function = dlsym(RTLD_DEFAULT, symbol);
    TORCH_CHECK(function != nullptr, "libtorch has no CUDA graphs: ", symbol, " is missing");
    return reinterpret_cast<Function *>(function);
  }

  Method *const destroy_ = find<Method>("_ZN2at4cuda9CUDAGraphD1Ev");
  Method *const replay_ = find<Method>("_ZN2at4cuda9CUDAGraph6replayEv");
  // Several times the size of the class in libtorch 2.11.
  alignas(std::max_align_t) std::byte object_[1024];
};
