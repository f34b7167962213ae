// The CUDA driver, NVRTC and cuBLAS on the host, so that the cuda backend runs unchanged without a GPU.
//
// Kernels are compiled by the C++ compiler and run thread by thread. Like the real libraries, it copies a launch's
// argument, defers captured work, refuses what a capture forbids, and checks leading dimensions.

#include <dlfcn.h>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace {

// Lanes run from the last to the first, so the value that a lane shuffles down is on record before it is asked for.
const char *PRELUDE = R"(
extern "C" { double sqrt(double), exp(double), log(double), tanh(double), erf(double), sin(double), cos(double), fabs(double); }
#define __global__
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static double shuffled[32][1024];
static int shuffles;
static double __shfl_down_sync(unsigned, double value, int gap) {
  const int lane = threadIdx.x % 32, turn = shuffles++;
  shuffled[lane][turn] = value;
  return lane + gap < 32 ? shuffled[lane + gap][turn] : value;
}
struct Entry { unsigned long size; void (*launch)(void *, unsigned, unsigned); };
#define ENTRY(name) extern "C" { Entry entry_##name = {sizeof(name##_args), [](void *args, unsigned blocks, unsigned threads) { \
  blockDim.x = threads; \
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) \
    for (threadIdx.x = threads; threadIdx.x-- > 0;) { shuffles = 0; name(*(name##_args *)args); } }}; }
)";

struct Entry { unsigned long size; void (*launch)(void *, unsigned, unsigned); };
using Graph = std::vector<std::function<void()>>;

const int INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_READY = 600, IN_CAPTURE = 900;
const size_t MEMORY = size_t(1) << 30;

std::map<char *, size_t> allocations;
std::map<std::string, int> counts;
std::atomic<int> compilations;
size_t used = 0;
bool hasContext = false;
Graph *capture = nullptr;
Graph pending;

int enqueue(std::function<void()> work) {
  if (!hasContext) return INVALID_CONTEXT;
  (capture ? *capture : pending).push_back(work);
  return 0;
}

int drain() {
  if (capture) return IN_CAPTURE;
  for (auto &work : pending) work();
  pending.clear();
  return 0;
}

bool isAllocated(const void *start, size_t bytes) {
  auto after = allocations.upper_bound((char *)start);
  if (after == allocations.begin()) return false;
  --after;
  return (char *)start + bytes <= after->first + after->second;
}

template <class Real> bool isMatrix(const Real *start, int rows, int columns, int leading, long long stride, int batch) {
  return leading >= std::max(1, rows) && isAllocated(start, sizeof(Real) * ((batch - 1) * stride + (columns - 1) * size_t(leading) + rows));
}

template <class Real>
int gemm(void *, int turnA, int turnB, int m, int n, int k, const Real *alpha, const Real *a, int lda,
         long long strideA, const Real *b, int ldb, long long strideB, const Real *beta, Real *c,
         int ldc, long long strideC, int batch) {
  const bool isValid = isMatrix(a, turnA ? k : m, turnA ? m : k, lda, strideA, batch) &&
                       isMatrix(b, turnB ? n : k, turnB ? k : n, ldb, strideB, batch) && isMatrix(c, m, n, ldc, strideC, batch);
  if (!isValid || *alpha != 1 || *beta != 0) return 7;
  return enqueue([=] {
    for (int p = 0; p < batch; p++) for (int j = 0; j < n; j++) {
      Real *column = c + p * strideC + j * ldc;
      std::fill_n(column, m, 0.0);
      for (int q = 0; q < k; q++) {
        const Real factor = b[p * strideB + (turnB ? j + q * ldb : q + j * ldb)];
        for (int i = 0; i < m; i++) column[i] += a[p * strideA + (turnA ? q + i * lda : i + q * lda)] * factor;
      }
    }
  });
}

}  // namespace

extern "C" {

int hostCount(const char *name) {
  counts["allocations"] = allocations.size();
  counts["compilations"] = compilations;
  return counts[name];
}

int cuGetErrorName(int, const char **name) { *name = "CUDA_ERROR_ON_HOST"; return 0; }
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int) { strncpy(name, "host stand-in", size); return 0; }
int cuDeviceGetAttribute(int *value, int id, int) { *value = id == 75 ? 9 : 0; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int) { *context = &hasContext; return 0; }
int cuCtxSetCurrent(void *context) { hasContext = context == &hasContext; return 0; }
int cuStreamCreate(void **stream, unsigned) { *stream = &pending; return hasContext ? 0 : INVALID_CONTEXT; }
int cuStreamSynchronize(void *) { return drain(); }
int cuStreamQuery(void *) { return pending.empty() ? 0 : drain() ?: NOT_READY; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = MEMORY - used; *total = MEMORY; return 0; }

int cuMemAlloc_v2(double **address, size_t bytes) {
  if (capture) return IN_CAPTURE;
  if (used + bytes > MEMORY) return OUT_OF_MEMORY;
  *address = (double *)malloc(bytes);
  std::fill_n(*address, bytes / 8, NAN);
  allocations[(char *)*address] = bytes;
  used += bytes;
  return 0;
}

int cuMemFree_v2(char *address) {
  if (!allocations.count(address) || !pending.empty()) return INVALID_VALUE;
  used -= allocations[address];
  allocations.erase(address);
  free(address);
  return 0;
}

int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes, void *) {
  return isAllocated(to, bytes) ? enqueue([=] { memcpy(to, from, bytes); }) ?: drain() : INVALID_VALUE;
}

int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes, void *) {
  return isAllocated(from, bytes) ? enqueue([=] { memcpy(to, from, bytes); }) : INVALID_VALUE;
}

int cuModuleLoadData(void **module, const char *path) { return (*module = dlopen(path, RTLD_NOW)) ? 0 : INVALID_VALUE; }

int cuModuleGetFunction(void **entry, void *module, const char *name) {
  return (*entry = dlsym(module, (std::string("entry_") + name).c_str())) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(Entry *entry, unsigned blocks, unsigned gy, unsigned gz, unsigned threads, unsigned by, unsigned bz,
                   unsigned, void *stream, char **args, void **) {
  if (!blocks || threads % 32 || threads > 1024 || gy * gz * by * bz != 1 || entry->size > 4096 || stream != &pending) return INVALID_VALUE;
  std::vector<char> copy(args[0], args[0] + entry->size);
  counts["launches"]++;
  return enqueue([=]() mutable { entry->launch(copy.data(), blocks, threads); });
}

int cuStreamBeginCapture_v2(void *, int) { return capture ? IN_CAPTURE : (capture = new Graph, 0); }
int cuStreamEndCapture(void *, Graph **graph) { *graph = capture; capture = nullptr; return 0; }
int cuGraphInstantiateWithFlags(Graph **ready, Graph *graph, uint64_t) { *ready = new Graph(*graph); counts["graphs"]++; return 0; }
int cuGraphLaunch(Graph *ready, void *) { return enqueue([graph = *ready] { for (auto &work : graph) work(); }); }
int cuGraphExecDestroy(Graph *ready) { delete ready; counts["graphs"]--; return 0; }
int cuGraphDestroy(Graph *graph) { delete graph; return 0; }

// The "cubin" is the path of a shared object.
int nvrtcVersion(int *major, int *minor) { *major = *minor = 0; return 0; }
int nvrtcCreateProgram(std::string **program, const char *source, const char *, int, void *, void *) { *program = new std::string(source); return 0; }

int nvrtcCompileProgram(std::string *program, int, const char **) {
  const std::string path = std::string(FOLDER "/") + std::to_string(std::hash<std::string>()(*program)), mark = "__global__ void ";
  std::ofstream file(path + ".cpp");
  file << PRELUDE << *program;
  for (size_t at = 0; (at = program->find(mark, at)) != std::string::npos;) {
    at += mark.size();
    file << "ENTRY(" << program->substr(at, program->find('(', at) - at) << ")\n";
  }
  file.close();
  *program = path + ".so";
  compilations++;
  return system(("c++ -std=c++17 -O0 -ffp-contract=off -shared -fPIC -o '" + path + ".so' '" + path + ".cpp'").c_str()) ? 6 : 0;
}

int nvrtcGetProgramLogSize(void *, size_t *size) { *size = 1; return 0; }
int nvrtcGetProgramLog(void *, char *log) { *log = 0; return 0; }
int nvrtcGetCUBINSize(std::string *program, size_t *size) { *size = program->size() + 1; return 0; }
int nvrtcGetCUBIN(std::string *program, char *cubin) { strcpy(cubin, program->c_str()); return 0; }
int nvrtcDestroyProgram(std::string **program) { delete *program; return 0; }

int cublasCreate_v2(void **handle) { *handle = &counts; return 0; }
int cublasSetStream_v2(void *, void *stream) { return stream == &pending ? 0 : INVALID_VALUE; }
int cublasSetWorkspace_v2(void *, void *start, size_t bytes) { return isAllocated(start, bytes) ? 0 : INVALID_VALUE; }

#define GEMM(name, Real) \
  int name(void *handle, int turnA, int turnB, int m, int n, int k, const Real *alpha, const Real *a, int lda, long long strideA, \
           const Real *b, int ldb, long long strideB, const Real *beta, Real *c, int ldc, long long strideC, int batch) { \
    return gemm(handle, turnA, turnB, m, n, k, alpha, a, lda, strideA, b, ldb, strideB, beta, c, ldc, strideC, batch); \
  }
GEMM(cublasDgemmStridedBatched, double)
GEMM(cublasSgemmStridedBatched, float)
}
