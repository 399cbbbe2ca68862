// Stands in for NVIDIA's driver, runtime, cuBLAS and cuDNN, so that torch's CUDA build runs without a card.
// Memory is the host's and kernels do nothing: it shows crashes, fallbacks, waits and leaks, never values or speed.
// A function may leave out its last arguments. mock.py makes every function that is not here succeed and do nothing.
#include <dlfcn.h>
#include <driver_types.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

using Handle = void*;

// The machine. A variable holds one number for each card, separated by commas; its last stands for the rest.
static long setting(const char* name, long usual, int card = 0) {
  const char* text = getenv(name);
  while (text && card-- && strchr(text, ',')) text = strchr(text, ',') + 1;
  return text ? atol(text) : usual;
}
static thread_local int card = 0;
static int capability(int of) { return setting("MOCK_CC", 90, of); }
static size_t total(int of) { return setting("MOCK_MB", 81000, of) << 20; }
static size_t used[16];
static size_t available() { return total(card) - used[card] - (setting("MOCK_TAKEN_MB", 0, card) << 20); }
static bool opened[16];
static pid_t initialised_by = 0;

static thread_local int last_error = cudaSuccess, capture_mode = 0;
static Handle capturing = nullptr;
static bool capture_is_broken;
static unsigned long long captures = 0;
static std::mutex memory_lock;
static auto& blocks = *new std::map<void*, std::pair<size_t, int>>;  // never destroyed: torch frees at exit

static int fail(int error) { return last_error = error; }
template <class T, class V> static int give(T* out, V value) { return out ? (*out = (T)value, 0) : 0; }
static int new_handle(Handle* out) { return give(out, calloc(1, 64)); }

static int open_card() {
  if (!opened[card] && getenv("MOCK_LOG")) fprintf(stderr, "[mock] process %d opens card %d\n", getpid(), card);
  opened[card] = true;
  return 0;
}
static int launch(Handle stream) {
  if (capturing && stream != capturing) fprintf(stderr, "[mock] launch outside the capturing stream\n");
  return capability(card) < 75 ? fail(cudaErrorNoKernelImageForDevice) : open_card();
}
static int launch_grid(dim3 grid, Handle stream) {
  bool valid = grid.x && grid.y && grid.z && grid.y < 65536 && grid.z < 65536;
  return valid ? launch(stream) : fail(cudaErrorInvalidConfiguration);
}
static int outside_capture() {
  capture_is_broken |= bool(capturing);
  return capturing ? fail(cudaErrorStreamCaptureUnsupported) : 0;
}

extern "C" {
long mock_waits = 0, mock_replays = 0, mock_pageable_copies = 0;

// Cards
int cudaDriverGetVersion(int* out) { return give(out, setting("MOCK_DRIVER", 13000)); }
int nvmlDeviceGetCount_v2(int* out) { return give(out, setting("MOCK_GPUS", 1)); }
int cudaGetDeviceCount(int* out) {
  if (setting("MOCK_DRIVER", 13000) < 13000) return fail(cudaErrorInsufficientDriver);
  if (!initialised_by) initialised_by = getpid();
  return nvmlDeviceGetCount_v2(out);
}
int cudaGetDevice(int* out) { return give(out, card); }
int cuCtxGetDevice(int* out) { return give(out, card); }
int cuDeviceGet(int* out, int index) { return give(out, index); }
int cuCtxGetCurrent(Handle* out) { return give(out, &card); }
int cudaSetDevice(int index) { return card = index, open_card(); }
int cuDevicePrimaryCtxGetState(int of, unsigned* flags, int* active) { return give(flags, 0), give(active, opened[of]); }
int cudaPeekAtLastError() { return last_error; }
int cudaGetLastError() {
  int error = last_error;
  return last_error = cudaSuccess, error;
}
int cudaGetDeviceProperties(cudaDeviceProp* p, int of) {
  *p = {};
  sprintf(p->name, "Mock GPU %d", capability(of));
  p->major = capability(of) / 10, p->minor = capability(of) % 10, p->totalGlobalMem = total(of);
  // The rest is an H100's.
  p->multiProcessorCount = 132, p->warpSize = p->maxBlocksPerMultiProcessor = 32, p->maxThreadsPerMultiProcessor = 2048;
  p->maxThreadsPerBlock = p->maxThreadsDim[0] = p->maxThreadsDim[1] = 1024, p->maxThreadsDim[2] = 64;
  p->maxGridSize[0] = 2147483647, p->maxGridSize[1] = p->maxGridSize[2] = 65535;
  p->sharedMemPerBlock = 49152, p->sharedMemPerBlockOptin = p->sharedMemPerMultiprocessor = 232448;
  p->regsPerBlock = p->regsPerMultiprocessor = 65536, p->l2CacheSize = 1 << 20, p->memoryBusWidth = 5120;
  return 0;
}
int cudaDeviceGetAttribute(int* out, int attribute, int of) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return give(out, capability(of) / 10);
    case cudaDevAttrComputeCapabilityMinor: return give(out, capability(of) % 10);
    case cudaDevAttrMultiProcessorCount: return give(out, 132);
    case cudaDevAttrWarpSize: return give(out, 32);
    case cudaDevAttrMaxRegistersPerBlock: return give(out, 65536);
    case cudaDevAttrMaxGridDimX: return give(out, 2147483647);
    case cudaDevAttrMaxSharedMemoryPerBlock:
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return give(out, 232448);
    default: return give(out, 1024);
  }
}
int cuDeviceGetAttribute(int* out, int attribute, int of) { return cudaDeviceGetAttribute(out, attribute, of); }
int nvmlDeviceGetComputeRunningProcesses(Handle, unsigned* count) { return give(count, 0); }
static int succeed() { return 0; }
int cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned, unsigned long long, int* status) {
  void* found = dlsym(RTLD_DEFAULT, name);
  return give(status, cudaDriverEntryPointSuccess), give(out, found ? found : (void*)succeed);
}

// Memory
int cudaMemGetInfo(size_t* left, size_t* all) { return open_card(), give(left, available()), give(all, total(card)); }
int cudaMalloc(void** out, size_t size) {
  if (initialised_by != getpid()) return fail(cudaErrorInitializationError);  // CUDA does not survive a fork
  if (capture_mode != cudaStreamCaptureModeRelaxed && outside_capture()) return last_error;
  std::lock_guard<std::mutex> guard(memory_lock);
  if (size > available()) return fail(cudaErrorMemoryAllocation);
  *out = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  blocks[*out] = {size, card}, used[card] += size;
  return open_card();
}
int cudaFree(void* block) {
  std::lock_guard<std::mutex> guard(memory_lock);
  if (auto found = blocks.extract(block)) {
    auto [size, owner] = found.mapped();
    munmap(block, size), used[owner] -= size;
  }
  return 0;
}
static auto& pinned = *new std::map<const char*, size_t, std::greater<>>;
int cudaHostAlloc(char** out, size_t size) {
  std::lock_guard<std::mutex> guard(memory_lock);
  return pinned[*out = (char*)calloc(size, 1)] = size, 0;
}
static bool is_pinned(const char* address) {
  std::lock_guard<std::mutex> guard(memory_lock);
  auto block = pinned.lower_bound(address);
  return block != pinned.end() && address < block->first + block->second;
}
int cudaPointerGetAttributes(cudaPointerAttributes* out, const char* address) {
  return *out = {}, give(&out->type, is_pinned(address) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered);
}
int cuPointerGetAttribute(void** out, int, void* address) { return give(out, address); }
int cudaMemcpyAsync(void* to, const char* from, size_t size, int kind, Handle stream) {
  bool within = kind == cudaMemcpyDeviceToDevice;
  if (capturing && !within) fprintf(stderr, "[mock] a copy from or to the host is captured\n");
  mock_pageable_copies += kind == cudaMemcpyHostToDevice && !is_pinned(from);
  if (!capturing && (!within || size < 4096)) memmove(to, from, size);  // larger ones would only fill the host's memory
  return open_card();
}
int cudaMemcpy(void* to, const void* from, size_t size) { return memmove(to, from, size), outside_capture(); }
int cudaMemsetAsync(void*, int, size_t, Handle stream) { return launch(stream); }

// Streams, events and graphs
int cudaDeviceSynchronize() { return mock_waits++, open_card(), outside_capture(); }
int cudaStreamSynchronize() { return mock_waits++, outside_capture(); }
int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return give(least, 0), give(greatest, -5); }
int cudaEventElapsedTime(float* milliseconds) { return give(milliseconds, 20); }
int cudaThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), 0; }
int cudaStreamBeginCapture(Handle stream) { return capturing = stream, capture_is_broken = false, captures++, 0; }
int cudaStreamEndCapture(Handle, Handle* graph) {
  capturing = nullptr;
  return capture_is_broken ? (give(graph, nullptr), fail(cudaErrorStreamCaptureInvalidated)) : new_handle(graph);
}
int cudaStreamIsCapturing(Handle stream, int* out) {
  int status = capture_is_broken ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  return give(out, capturing && stream == capturing ? status : cudaStreamCaptureStatusNone);
}
int cudaStreamGetCaptureInfo(Handle stream, int* status, unsigned long long* id, Handle* graph, Handle* nodes,
                             Handle* edges, size_t* count) {
  give(id, captures), give(graph, &captures), give(nodes, nullptr), give(edges, nullptr), give(count, 0);
  return cudaStreamIsCapturing(stream, status);
}
int cudaGraphGetNodes(Handle, Handle, size_t* count) { return give(count, 1); }
int cudaGraphLaunch() { return mock_replays++, 0; }

// Kernels
static thread_local struct { dim3 grid, block; size_t shared; Handle stream; } next;
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, Handle stream) {
  return next = {grid, block, shared, stream}, 0;
}
int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, Handle* stream) {
  return give(grid, next.grid), give(block, next.block), give(shared, next.shared), give(stream, next.stream);
}
int __cudaGetKernel(Handle* out, Handle function) { return give(out, function); }
int __cudaLaunchKernel(Handle, dim3 grid, dim3, void**, size_t, Handle stream) { return launch_grid(grid, stream); }
int cudaLaunchKernel(Handle, dim3 grid, dim3, void**, size_t, Handle stream) { return launch_grid(grid, stream); }
int cudaLaunchKernelExC(const cudaLaunchConfig_t* config) { return launch(config->stream); }
int cuLaunchKernel(Handle, int, int, int, int, int, int, int, Handle stream) { return launch(stream); }
int cudaFuncGetAttributes(cudaFuncAttributes* out) {
  *out = {}, out->maxThreadsPerBlock = 1024, out->numRegs = 32;
  return out->ptxVersion = out->binaryVersion = capability(card), 0;
}
int cuFuncGetAttribute(int* out, int attribute) {
  enum { MOST_THREADS = 0, REGISTERS = 4 };
  return give(out, attribute == MOST_THREADS ? 1024 : attribute == REGISTERS ? 32 : 0);
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* out) { return give(out, 2); }

// Whatever only has to exist
#define MAKES_A_HANDLE(name) int name(Handle* out) { return new_handle(out); }
MAKES_A_HANDLE(cudaStreamCreateWithPriority) MAKES_A_HANDLE(cudaStreamCreateWithFlags)
MAKES_A_HANDLE(cudaEventCreateWithFlags) MAKES_A_HANDLE(cudaGraphInstantiateWithFlags)
MAKES_A_HANDLE(cuModuleLoad) MAKES_A_HANDLE(cuModuleLoadData) MAKES_A_HANDLE(cuModuleGetFunction)
MAKES_A_HANDLE(cublasLtMatmulDescCreate) MAKES_A_HANDLE(cublasLtMatrixLayoutCreate)
MAKES_A_HANDLE(cublasLtMatmulPreferenceCreate) MAKES_A_HANDLE(cudnnCreateTensorDescriptor)
MAKES_A_HANDLE(cudnnCreateFilterDescriptor) MAKES_A_HANDLE(cudnnCreateConvolutionDescriptor)
MAKES_A_HANDLE(cudnnCreateRNNDescriptor) MAKES_A_HANDLE(cudnnCreateRNNDataDescriptor)
MAKES_A_HANDLE(cudnnCreateDropoutDescriptor)

// cuBLAS and cuDNN: one algorithm for everything, which needs no workspace
int cublasCreate_v2(Handle* out) { return outside_capture() || new_handle(out); }
int cudnnCreate(Handle* out) { return outside_capture() || new_handle(out); }
int cublasGetMathMode(Handle, int* out) { return give(out, 0); }
int cublasGetPointerMode_v2(Handle, int* out) { return give(out, 0); }
using H = Handle;
int cublasLtMatmulAlgoGetHeuristic(H, H, H, H, H, H, H, int, void* result, int* count) {
  return memset(result, 0, 96), give(count, 1);
}
int cudnnBackendCreateDescriptor(int, Handle* out) { return new_handle(out); }
int cudnnBackendGetAttribute(Handle, int attribute, int type, long wanted, long* count, long* out) {
  enum { HEURISTIC_RESULTS = 202, ENGINE = 300, INT64 = 3 };
  if (type == INT64 && wanted == 1 && out) return give(out, 0), give(count, 1);
  return give(count, attribute == HEURISTIC_RESULTS || attribute == ENGINE);
}
int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(H, int, int, H, H, H, H, H, size_t* out) {
  return give(out, 0);
}
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(H, int, int, H, H, H, H, H, H, H, size_t* out) {
  return give(out, 0);
}
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(H, int, int, H, H, size_t* out) { return give(out, 0); }

// Where cuDNN keeps the weights of a recurrent network of one layer and one direction
struct Rnn { int gates, inputs, hidden, bytes; };
int cudnnSetRNNDescriptor_v8(Rnn* rnn, int, int cell, int, int, int, int type, int, int, int inputs, int hidden) {
  enum { LSTM = 2, GRU = 3, FLOAT = 0, DOUBLE = 1 };
  return *rnn = {cell == LSTM ? 4 : cell == GRU ? 3 : 1, inputs, hidden, type == FLOAT ? 4 : type == DOUBLE ? 8 : 2}, 0;
}
int cudnnGetRNNWeightSpaceSize(H, Rnn* r, size_t* out) {
  return give(out, r->bytes * r->gates * r->hidden * (r->inputs + r->hidden + 2));
}
int cudnnGetRNNTempSpaceSizes(H, H, int, H, size_t* work, size_t* kept) { return give(work, 256), give(kept, 256); }
static int describe(int* shape, int rows, int columns) {
  return shape ? (shape[0] = 1, shape[1] = rows, shape[2] = columns, 0) : 0;
}
int cudnnGetRNNWeightParams(H, Rnn* r, int, size_t, char* weights, int index, int* matrix_shape, char** matrix,
                            int* bias_shape, char** bias) {
  int of_inputs = std::min(index, r->gates), of_state = index - of_inputs;  // the matrices before this one
  give(matrix, weights + r->bytes * r->hidden * (of_inputs * r->inputs + of_state * r->hidden));
  give(bias, weights + r->bytes * r->hidden * (r->gates * (r->inputs + r->hidden) + index));
  return describe(matrix_shape, r->hidden, index < r->gates ? r->inputs : r->hidden), describe(bias_shape, r->hidden, 1);
}
int cudnnGetTensorNdDescriptor(int* shape, int, int* type, int* axes, int* sizes, int* strides) {
  return memcpy(sizes, shape, 3 * sizeof(int)), describe(strides, 1, 1), give(type, 0), give(axes, 3);
}
}
