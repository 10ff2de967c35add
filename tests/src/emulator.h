// Runs CUDA kernel source on the host, with a fiber for each thread that yields at every barrier and shuffle.
// Fibers take turns forwards in even blocks and backwards in odd ones, which exposes many a missing barrier.

#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

struct Dimension { unsigned x; };
static Dimension threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

using Word = unsigned long long;
constexpr unsigned STACK_BYTES = 1 << 16, GUARD_BYTES = 256;

// Threads leave their words in alternate halves, so one meeting is enough to exchange them.
struct Meeting { unsigned waiting, round; Word words[2][32]; bool any[2]; };
struct Block { Meeting all, warps[32]; char* shared; Meeting numbered[16]; };
struct Copy { void* to; const void* from; size_t bytes; unsigned group; Copy* next; };
struct Fiber { jmp_buf place; char* stack; Copy* copies; unsigned groups; bool started, done; };

static jmp_buf scheduler;
static Block* block;
static Fiber* fiber;
static void (*body)(void**);
static void** arguments;
static bool progressed;

static void yield() { if (!_setjmp(fiber->place)) _longjmp(scheduler, 1); }

static unsigned meet(Meeting& barrier, unsigned threads, Word word, bool waits = true) {
  const unsigned round = barrier.round, half = round % 2;
  barrier.any[half] = (barrier.waiting && barrier.any[half]) || word;
  barrier.words[half][threadIdx.x % 32] = word;
  progressed = true;
  if (++barrier.waiting == threads) barrier.waiting = 0, ++barrier.round;
  do yield(); while (waits && barrier.round == round);
  progressed = true;
  return half;
}

static const Word* gather(Word word) {
  Meeting& warp = block->warps[threadIdx.x / 32];
  return warp.words[meet(warp, 32, word)];
}

static void start() {
  body(arguments);
  fiber->done = progressed = true;
  _longjmp(scheduler, 1);
}

static void resume() {
  if (_setjmp(scheduler)) return;
  if (fiber->started) _longjmp(fiber->place, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber->stack, 0, STACK_BYTES};
  makecontext(&context, start, 0);
  fiber->started = true;
  setcontext(&context);
}

}  // namespace emulator

// Runs `together` blocks at a time. Returns 0, 1 for a deadlock, or 2 for a write beyond shared memory.
extern "C" int launch(void (*body)(void**), void** arguments, unsigned blocks, unsigned together, unsigned threads, unsigned shared_bytes) {
  using namespace emulator;
  emulator::body = body, emulator::arguments = arguments, gridDim.x = blocks, blockDim.x = threads;
  const size_t count = size_t(together) * threads, span = (shared_bytes + GUARD_BYTES + 15) / 16 * 16;
  char *const stacks = (char*)malloc(count * STACK_BYTES), *const shared = (char*)malloc(together * span);
  Fiber* const fibers = (Fiber*)malloc(count * sizeof(Fiber));
  Block* const running = (Block*)malloc(together * sizeof(Block));
  int fault = 0;
  for (unsigned first = 0; first < blocks && !fault; first += together) {
    memset(shared, 0xff, together * span);
    for (unsigned b = 0; b < together; ++b) running[b] = {{}, {}, shared + b * span};
    for (size_t f = 0; f < count; ++f) fibers[f].stack = stacks + f * STACK_BYTES, fibers[f].copies = nullptr, fibers[f].groups = 0, fibers[f].started = fibers[f].done = false;
    for (bool finished = false; !finished && !fault;) {
      finished = true, progressed = false;
      for (size_t turn = 0; turn < count; ++turn) {
        const unsigned b = turn / threads;
        blockIdx.x = first + b, threadIdx.x = blockIdx.x % 2 ? threads - 1 - turn % threads : turn % threads;
        block = running + b, fiber = fibers + b * threads + threadIdx.x;
        if (!fiber->done) resume(), finished = false;
      }
      if (!finished && !progressed) fault = 1;
    }
    for (size_t at = 0; at < together * span; ++at) if (at % span >= shared_bytes && shared[at] != char(0xff)) fault = 2;
  }
  free(stacks), free(shared), free(fibers), free(running);
  return fault;
}

template <class To, class From> static To same_bits(From x) {
  To y{};
  memcpy(&y, &x, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return y;
}

static void __syncthreads() { emulator::meet(emulator::block->all, blockDim.x, 0); }
static bool __syncthreads_or(bool x) { return emulator::block->all.any[emulator::meet(emulator::block->all, blockDim.x, x)]; }
static void __syncwarp() { emulator::gather(0); }
static void __threadfence() {}
static void __nanosleep(unsigned) { emulator::yield(); }
template <class T> static T __shfl_sync(unsigned, T x, int from, int width) {
  const unsigned lane = threadIdx.x % 32 / width * width + unsigned(from) % width;
  return same_bits<T>(emulator::gather(same_bits<emulator::Word>(x))[lane]);
}
template <class T> static T __shfl_xor_sync(unsigned mask, T x, int gap) { return __shfl_sync(mask, x, threadIdx.x % 32 ^ gap, 32); }
static unsigned __ballot_sync(unsigned, bool x) {
  unsigned bits = 0;
  const emulator::Word* words = emulator::gather(x);
  for (int lane = 0; lane < 32; ++lane) bits |= words[lane] << lane;
  return bits;
}
static bool __any_sync(unsigned mask, bool x) { return __ballot_sync(mask, x); }
static unsigned __reduce_max_sync(unsigned, unsigned x) {
  const emulator::Word* words = emulator::gather(x);
  for (int lane = 0; lane < 32; ++lane) x = words[lane] > x ? words[lane] : x;
  return x;
}

template <class T> static T atomicAdd(T* at, T x) { return (*at += x) - x; }
template <class T> static T atomicMin(T* at, T x) { const T old = *at; *at = x < old ? x : old; return old; }
template <class T> static T atomicMax(T* at, T x) { const T old = *at; *at = x > old ? x : old; return old; }
template <class T> static T atomicCAS(T* at, T expected, T x) { const T old = *at; *at = old == expected ? x : old; return old; }

static int __popc(unsigned x) { return __builtin_popcount(x); }
static long long __double_as_longlong(double x) { return same_bits<long long>(x); }
static double __longlong_as_double(long long x) { return same_bits<double>(x); }
static int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
static double __hiloint2double(int high, int low) { return same_bits<double>(emulator::Word(high) << 32 | unsigned(low)); }
static unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
static float __uint_as_float(unsigned x) { return same_bits<float>(x); }

// <cmath> would take longer to compile than most kernels do.
#define MATH(name) \
  template <class... Rest> static double name(double x, Rest... rest) { return __builtin_##name(x, rest...); } \
  template <class... Rest> static float name(float x, Rest... rest) { return __builtin_##name##f(x, rest...); }
MATH(fabs) MATH(fma) MATH(sqrt) MATH(hypot) MATH(exp) MATH(log) MATH(sin) MATH(cos) MATH(sinh) MATH(cosh)
MATH(atan2) MATH(pow) MATH(fmod) MATH(rint) MATH(copysign) MATH(fmax) MATH(fmin)
static double rsqrt(double x) { return 1 / sqrt(x); }
static float rsqrtf(float x) { return 1 / sqrt(x); }

// As in the kernels' platform.cuh.
static char* dynamic_shared() { return emulator::block->shared; }
// A copy happens as late as it may, which shows a missing wait.
template <bool CACHED = true, class T> static void start_copy(T& to, const T& from, bool wanted = true) {
  if (wanted) emulator::fiber->copies = new emulator::Copy{&to, &from, sizeof(T), emulator::fiber->groups, emulator::fiber->copies};
}
static void close_copies() { ++emulator::fiber->groups; }
template <int LATEST> static void finish_closed_copies() {
  emulator::Copy** link = &emulator::fiber->copies;
  while (*link && (*link)->group + LATEST >= emulator::fiber->groups) link = &(*link)->next;
  while (emulator::Copy* const copy = *link) {
    memcpy(copy->to, copy->from, copy->bytes);
    *link = copy->next;
    delete copy;
  }
}
static void finish_copies() { close_copies(), finish_closed_copies<0>(); }
static double estimate_reciprocal(double x) { return __hiloint2double(__double2hiint(1 / x), 0); }
static float estimate_reciprocal(float x) { return 1 / x; }
static double estimate_reciprocal_root(double x) { return __hiloint2double(__double2hiint(1 / sqrt(x)), 0); }
static float estimate_reciprocal_root(float x) { return 1 / sqrt(x); }
static void let_others_run() { emulator::yield(); }
template <class R> static void store_together(R* place, R x, R y) { place[0] = x, place[1] = y; }
struct Barrier { int number, warps; };
static void open_barrier(Barrier barrier) { emulator::meet(emulator::block->numbered[barrier.number], 32 * barrier.warps, 0, false); }
static void pass_barrier(Barrier barrier) { emulator::meet(emulator::block->numbered[barrier.number], 32 * barrier.warps, 0); }
static void fence() {}
static unsigned load_acquire(const unsigned& word) { return word; }
template <class T> static T* settled(T* place) { return place; }
static void wait_cycles(unsigned) {}
static int opaque(int x) { return x; }
static double opaque(double x) { return x; }
static float opaque(float x) { return x; }
static void multiply_add_16x8x8(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
  const double own[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  const double* const* const lanes = (const double* const*)emulator::gather(emulator::Word(own));
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int e = 0; e < 4; ++e)
    for (int k = 0; k < 8; ++k) c[e] += lanes[4 * row + k % 4][k / 4 * 2 + e / 2] * lanes[4 * (column + e % 2) + k % 4][4 + k / 4];
  __syncwarp();
}
static float half_to_float(unsigned short bits) { return same_bits<_Float16>(bits); }
template <class R> static unsigned short round_to_half(R x) { return same_bits<unsigned short>(_Float16(x)); }

template <class Status, class... Pointers> static void call(void (*kernel)(Status*, unsigned, Pointers...), void** arguments) {
  int at = 2;
  struct Ordered { Ordered(void (*kernel)(Status*, unsigned, Pointers...), void** arguments, Pointers... pointers) { kernel((Status*)arguments[0], (size_t)arguments[1], pointers...); } };
  Ordered{kernel, arguments, (Pointers)arguments[at++]...};
}
