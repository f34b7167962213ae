// The CUDA driver, NVRTC and cuBLAS on the host, so that the cuda backend runs unchanged without a GPU.
//
// Kernels are compiled by the C++ compiler and run thread by thread. Like the real libraries, it copies a launch's
// argument, defers captured work, refuses what a capture forbids, and checks leading dimensions and alignment. Its stream
// takes time: work runs only once it is due and something asks after it. `hostSet` changes the `settings` below.

#include <dlfcn.h>
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace {

// Threads run from the last to the first, so what one shuffles down or shares is on record before it is asked for.
const char *PRELUDE = R"(
extern "C" { double sqrt(double), exp(double), log(double), tanh(double), erf(double), sin(double), cos(double), fabs(double); }
#define __global__
#define __device__
#define __noinline__
#define __launch_bounds__(threads)
#define __shared__ static
#define __syncthreads()
#define __umulhi(a, b) (unsigned)((unsigned long long)(a) * (b) >> 32)
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static double shuffled[32][1024];
static int shuffles;
static double __shfl_down_sync(unsigned, double value, int gap) {
  const int lane = threadIdx.x % 32, turn = shuffles++;
  shuffled[lane][turn] = value;
  return lane + gap < 32 ? shuffled[lane + gap][turn] : value;
}
struct Entry { unsigned long size, mostThreads; void (*launch)(void *, unsigned, unsigned); };
#define ENTRY(name, most) extern "C" { Entry entry_##name = {sizeof(name##_args), most, [](void *args, unsigned blocks, unsigned threads) { \
  blockDim.x = threads; \
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) \
    for (threadIdx.x = threads; threadIdx.x-- > 0;) { shuffles = 0; name(*(name##_args *)args); } }}; }
)";

struct Entry { unsigned long size, mostThreads; void (*launch)(void *, unsigned, unsigned); };
using Graph = std::vector<std::function<void()>>;
struct Work { double due; std::function<void()> run; };
struct Event { bool isTimed; long pending; double clock; };

const int INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600,
          MISALIGNED_ADDRESS = 716, IN_CAPTURE = 900, BLAS_INVALID_VALUE = 7, BLAS_EXECUTION_FAILED = 13;

std::map<std::string, double> settings = {
    {"memory", 1 << 30},
    // The seconds for which a launch occupies the stream.
    {"delay", 2e-6},
    // GEMM operations a second in float64, on the clock that events read. float32 has twice as many.
    {"rate", 1e10},
    // If set, nothing is compiled or computed, and every download repeats `answers`.
    {"skips", 0},
    // If set, the status that the driver gives from now on.
    {"sticky", 0},
};
// Under a function's name, `settings` has the status that it fails with, and `counts` its calls.
#define CALL(sticky) do { if (int status = enter(__func__, sticky)) return status; } while (0)
#define DRIVER CALL(STICKY)
const double &MEMORY = settings["memory"], &DELAY = settings["delay"], &RATE = settings["rate"], &SKIPS = settings["skips"];
double &STICKY = settings["sticky"];

std::map<char *, size_t> allocations;
std::map<std::string, int> counts;
std::vector<double> answers = {0};
std::atomic<int> compilations, kernels;
size_t used = 0;
double gemmClock = 0;
bool hasContext = false;
Graph *capture = nullptr;
// The first stream that a device makes. The second has no queue, and waits for nothing.
std::deque<Work> pending;
Entry skipped = {0, 1024, nullptr};

int enter(const char *name, int sticky) {
  counts[name]++;
  const auto failure = settings.find(name);
  return sticky ?: failure == settings.end() ? 0 : int(failure->second);
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

int enqueue(std::function<void()> work, double seconds = DELAY) {
  if (!hasContext) return INVALID_CONTEXT;
  if (capture) capture->push_back(work);
  else pending.push_back({std::max(now(), pending.empty() ? 0 : pending.back().due) + seconds, work});
  return 0;
}

int runUntil(double time) {
  if (capture) return IN_CAPTURE;
  for (; !pending.empty() && pending.front().due <= time; pending.pop_front()) pending.front().run();
  return STICKY;
}

// It skips ahead where a driver would block.
int drain() { return runUntil(INFINITY); }

bool isAllocated(const void *start, size_t bytes) {
  auto after = allocations.upper_bound((char *)start);
  if (after == allocations.begin()) return false;
  --after;
  return (char *)start + bytes <= after->first + after->second;
}

template <class Real> bool isMatrix(const Real *start, int rows, int columns, int leading) {
  return isAllocated(start, sizeof(Real) * ((columns - 1) * size_t(leading) + rows));
}

struct Product {
  int turnA, turnB, m, n, k, lda, ldb, ldc, batch;

  template <class Real> bool fits(const Real *a, const Real *b, const Real *c) const {
    return isMatrix(a, turnA ? k : m, turnA ? m : k, lda) && isMatrix(b, turnB ? n : k, turnB ? k : n, ldb) && isMatrix(c, m, n, ldc);
  }

  template <class Real> void multiply(const Real *__restrict a, const Real *__restrict b, Real *__restrict c) const {
    for (int j = 0; j < n; j++) {
      Real *column = c + j * ldc;
      std::fill_n(column, m, 0.0);
      for (int q = 0; q < k; q++) {
        const Real factor = b[turnB ? j + q * ldb : q + j * ldb];
        if (turnA) for (int i = 0; i < m; i++) column[i] += a[q + i * lda] * factor;
        else for (int i = 0; i < m; i++) column[i] += a[i + q * lda] * factor;
      }
    }
  }

  // `one` runs the product with that index.
  template <class Real> int launch(Real alpha, Real beta, std::function<void(int)> one) const {
    if (lda < (turnA ? k : m) || ldb < (turnB ? n : k) || ldc < m || batch > 65535 || alpha != 1 || beta != 0) return BLAS_INVALID_VALUE;
    return enqueue([one, count = SKIPS ? 0 : batch, seconds = 2.0 * m * n * k * batch / RATE * sizeof(Real) / 8] {
      for (int p = 0; p < count; p++) one(p);
      gemmClock += seconds;
    });
  }
};

}  // namespace

extern "C" {

int hostCount(const char *name) {
  counts["allocations"] = allocations.size();
  counts["compilations"] = compilations;
  counts["kernels"] = kernels;
  counts["pending"] = pending.size();
  return counts[name];
}

void hostSet(const char *name, double value) { settings[name] = value; }
void hostAnswer(const double *values, int count) { answers.assign(values, values + count); }

int cuGetErrorName(int, const char **name) { *name = "CUDA_ERROR_ON_HOST"; return 0; }
int cuInit(unsigned) { return getenv("HOST_INIT_STATUS") ? atoi(getenv("HOST_INIT_STATUS")) : 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int) { strncpy(name, "host stand-in", size); return 0; }
int cuDeviceGetAttribute(int *value, int id, int) { *value = id == 75 ? 9 : id == 16 ? 132 : 0; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int) { *context = &hasContext; return 0; }
int cuCtxSetCurrent(void *context) { hasContext = context == &hasContext; return 0; }

int cuStreamCreate(void **stream, unsigned) {
  *stream = counts["streams"]++ % 2 ? (void *)&counts : &pending;
  return hasContext ? 0 : INVALID_CONTEXT;
}

int cuStreamSynchronize(void *stream) { DRIVER; return stream == &pending ? drain() : 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { DRIVER; *free = std::max(0.0, MEMORY - used); *total = MEMORY; return 0; }

int cuEventCreate(Event **event, unsigned flags) { DRIVER; *event = new Event{!(flags & 2), 0, 0}; return 0; }

int cuEventRecord(Event *event, void *stream) {
  DRIVER;
  if (capture || stream != &pending) return INVALID_VALUE;
  event->pending++;
  return enqueue([=] { event->pending--; event->clock = gemmClock; }, 0);
}

int cuEventQuery(Event *event) { DRIVER; return runUntil(now()) ?: event->pending ? NOT_READY : 0; }

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
  *milliseconds = 1000 * (end->clock - start->clock);
  return !start->isTimed || !end->isTimed ? INVALID_HANDLE : end->pending ? NOT_READY : 0;
}

int cuEventDestroy_v2(Event *event) { delete event; return 0; }

int cuMemAlloc_v2(double **address, size_t bytes) {
  DRIVER;
  if (capture) return IN_CAPTURE;
  if (used + bytes > MEMORY || !(*address = (double *)malloc(bytes))) return OUT_OF_MEMORY;
  if (!SKIPS) std::fill_n(*address, bytes / 8, NAN);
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

int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *) {
  return isAllocated(to, bytes) ? enqueue([=] { if (!SKIPS) memset(to, value, bytes); }) : INVALID_VALUE;
}

int cuMemcpyHtoDAsync_v2(void *to, char *from, size_t bytes, void *stream) {
  DRIVER;
  if (!isAllocated(to, bytes) || stream != &pending) return INVALID_VALUE;
  if (!SKIPS) return enqueue([=] { memcpy(to, from, bytes); });
  // The host's share of an upload is a copy into the driver's own memory.
  static std::vector<char> staging(1 << 20);
  for (size_t at = 0; at < bytes; at += staging.size()) memcpy(staging.data(), from + at, std::min(staging.size(), bytes - at));
  return 0;
}

int cuMemcpyDtoHAsync_v2(double *to, void *from, size_t bytes, void *stream) {
  DRIVER;
  if (!isAllocated(from, bytes)) return INVALID_VALUE;
  if (stream == &pending) drain();
  if (!SKIPS) memcpy(to, from, bytes);
  else for (size_t i = 0, j = 0; i < bytes / 8; i++, j = j + 1 < answers.size() ? j + 1 : 0) to[i] = answers[j];
  return 0;
}

int cuModuleLoadData(void **module, const char *path) {
  DRIVER;
  return (*module = SKIPS ? &skipped : dlopen(path, RTLD_NOW)) ? 0 : INVALID_VALUE;
}

int cuModuleUnload(void *) { DRIVER; return 0; }

int cuModuleGetFunction(void **entry, void *module, const char *name) {
  DRIVER;
  return (*entry = SKIPS ? &skipped : dlsym(module, (std::string("entry_") + name).c_str())) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(Entry *entry, unsigned blocks, unsigned gy, unsigned gz, unsigned threads, unsigned by, unsigned bz,
                   unsigned, void *stream, char **args, void **) {
  DRIVER;
  if (!blocks || threads % 32 || threads > entry->mostThreads || gy * gz * by * bz != 1 || entry->size > 4096 || stream != &pending) return INVALID_VALUE;
  if (SKIPS) return 0;
  std::vector<char> copy(args[0], args[0] + entry->size);
  return enqueue([=]() mutable { entry->launch(copy.data(), blocks, threads); });
}

int cuStreamBeginCapture_v2(void *, int) { DRIVER; return capture ? IN_CAPTURE : (capture = new Graph, 0); }
int cuStreamEndCapture(void *, Graph **graph) { *graph = capture; capture = nullptr; return 0; }
int cuGraphInstantiateWithFlags(Graph **ready, Graph *graph, uint64_t) { DRIVER; *ready = new Graph(*graph); counts["graphs"]++; return 0; }
int cuGraphLaunch(Graph *ready, void *) { DRIVER; return enqueue([graph = *ready] { for (auto &work : graph) work(); }); }
int cuGraphExecDestroy(Graph *ready) { DRIVER; delete ready; counts["graphs"]--; return 0; }
int cuGraphDestroy(Graph *graph) { delete graph; return 0; }

// The "cubin" is the path of a shared object.
int nvrtcVersion(int *major, int *minor) { *major = *minor = 0; return 0; }
int nvrtcGetNumSupportedArchs(int *count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int *architectures) { *architectures = 90; return 0; }
int nvrtcCreateProgram(std::string **program, const char *source, const char *, int, void *, void *) { *program = new std::string(source); return 0; }

int nvrtcCompileProgram(std::string *program, int, const char **) {
  if (SKIPS) return program->clear(), 0;
  const std::string path = std::string(FOLDER "/") + std::to_string(std::hash<std::string>()(*program)), mark = "__launch_bounds__(";
  std::ofstream file(path + ".cpp");
  file << PRELUDE << *program;
  for (size_t at = 0; (at = program->find(mark, at)) != std::string::npos;) {
    at += mark.size();
    const size_t name = program->find(' ', at) + 1;
    file << "ENTRY(" << program->substr(name, program->find('(', name) - name) << ", " << atoi(program->c_str() + at) << ")\n";
    kernels++;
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
int nvrtcGetPTXSize(void *, size_t *) { return 4; }
int nvrtcGetPTX(void *, char *) { return 4; }
int nvrtcDestroyProgram(std::string **program) { delete *program; return 0; }

int cublasCreate_v2(void **handle) { *handle = &counts; return 0; }
int cublasSetStream_v2(void *, void *stream) { return stream == &pending ? 0 : INVALID_VALUE; }
int cublasSetWorkspace_v2(void *, void *start, size_t bytes) { return isAllocated(start, bytes) ? 0 : INVALID_VALUE; }

#define GEMM(name, Real) \
  int name##StridedBatched(void *, int turnA, int turnB, int m, int n, int k, const Real *alpha, const Real *a, int lda, long long strideA, \
                           const Real *b, int ldb, long long strideB, const Real *beta, Real *c, int ldc, long long strideC, int batch) { \
    CALL(STICKY ? BLAS_EXECUTION_FAILED : 0); \
    const Product own = {turnA, turnB, m, n, k, lda, ldb, ldc, batch}; \
    for (int p : {0, batch - 1}) if (!own.fits(a + p * strideA, b + p * strideB, c + p * strideC)) return BLAS_INVALID_VALUE; \
    return own.launch(*alpha, *beta, [=](int p) { own.multiply(a + p * strideA, b + p * strideB, c + p * strideC); }); \
  } \
  int name##Batched(void *, int turnA, int turnB, int m, int n, int k, const Real *alpha, Real **a, int lda, Real **b, int ldb, \
                    const Real *beta, Real **c, int ldc, int batch) { \
    CALL(STICKY ? BLAS_EXECUTION_FAILED : 0); \
    const Product own = {turnA, turnB, m, n, k, lda, ldb, ldc, batch}; \
    for (Real **table : {a, b, c}) if (!isAllocated(table, batch * sizeof *table)) return BLAS_INVALID_VALUE; \
    return own.launch(*alpha, *beta, [=](int p) { \
      if ((size_t(a[p]) | size_t(b[p]) | size_t(c[p])) % 16 || !own.fits(a[p], b[p], c[p])) STICKY = MISALIGNED_ADDRESS; \
      else own.multiply(a[p], b[p], c[p]); \
    }); \
  }
GEMM(cublasDgemm, double)
GEMM(cublasSgemm, float)
}
