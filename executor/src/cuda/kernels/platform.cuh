// What C++ cannot say. The host emulator in the tests has its own version of these.
// Every kernel begins with this file.

#define DEVICE __device__ __forceinline__

#ifdef __CUDACC__
DEVICE char* dynamic_shared() {
  extern __shared__ __align__(16) char bytes[];
  return bytes;
}

// Starts a copy from global to shared memory that passes through no register, if it is `wanted`: under an `if`, each copy
// would work out its addresses afresh. Unless CACHED, it also passes the first-level cache by, if it is wide enough to.
template <bool CACHED = true, class T> DEVICE void start_copy(T& to, const T& from, bool wanted = true) {
  const unsigned place = __cvta_generic_to_shared(&to);
#define COPY(level) asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async." level ".shared.global [%0], [%1], %2; }" ::"r"(place), "l"(&from), "n"(sizeof(T)), "r"(int(wanted)))
  if constexpr (CACHED || sizeof(T) < 16) COPY("ca"); else COPY("cg");
#undef COPY
}

// Waits for the copies that this thread has started.
DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Makes a group of the copies since the last call, and waits for all but the LATEST groups.
DEVICE void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int LATEST> DEVICE void finish_closed_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory"); }

// 1 / x to 20 bits or more, if both are normal numbers.
DEVICE double estimate_reciprocal(double x) { asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x)); return x; }
DEVICE float estimate_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// 1 / √x to 20 bits or more, if x is a normal number.
DEVICE double estimate_reciprocal_root(double x) { asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x)); return x; }
DEVICE float estimate_reciprocal_root(float x) { asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// Called on each turn of a loop that waits for another warp.
DEVICE void let_others_run() {}

// One of a block's barriers 1 to 15, for some of its warps. A warp that opens it does not wait. Unlike `bar`,
// `barrier` lets them reach it by different instructions.
struct Barrier { int number, warps; };
DEVICE void open_barrier(Barrier barrier) { asm volatile("barrier.arrive %0, %1;" ::"r"(barrier.number), "r"(32 * barrier.warps) : "memory"); }
DEVICE void pass_barrier(Barrier barrier) { asm volatile("barrier.sync %0, %1;" ::"r"(barrier.number), "r"(32 * barrier.warps) : "memory"); }

// Orders this thread's earlier accesses before its later ones for the whole device, at less cost than `__threadfence`.
DEVICE void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// Reads a word that another block writes, before any of this thread's later accesses. It is quicker than a fence.
DEVICE unsigned load_acquire(const unsigned& word) {
  unsigned x;
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(x) : "l"(&word) : "memory");
  return x;
}

// Hides what x is from the optimizer, which would otherwise work out every address that depends on it at the start
// of the kernel, and spill them.
DEVICE int opaque(int x) {
  asm volatile("" : "+r"(x));
  return x;
}
DEVICE double opaque(double x) { asm volatile("" : "+d"(x)); return x; }
DEVICE float opaque(float x) { asm volatile("" : "+f"(x)); return x; }

// The same for an item's place in global memory, so that its elements' addresses differ from it by 32 bits or a constant.
template <class T> DEVICE T* settled(T* place) {
  auto address = __cvta_generic_to_global(place);
  asm("" : "+l"(address));
  return (T*)__cvta_global_to_generic(address);
}

// Keeps a warp idle. A sleep alone can last twice as long as was asked.
DEVICE void wait_cycles(unsigned cycles) {
  for (const unsigned start = clock(); __any_sync(~0u, unsigned(clock()) - start < cycles);) __nanosleep(100);
}

// Stores two neighbours in global memory with one instruction.
DEVICE void store_together(double* place, double x, double y) { asm volatile("st.global.v2.f64 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(place)), "d"(x), "d"(y) : "memory"); }
DEVICE void store_together(float* place, float x, float y) { asm volatile("st.global.v2.f32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(place)), "f"(x), "f"(y) : "memory"); }

// c += a b on the tensor cores, for a warp's fragments as PTX lays out `mma.m16n8k8`. Before sm_90 it takes four parts.
DEVICE void multiply_add_16x8x8(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3]) : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#elif __CUDA_ARCH__ >= 800
#pragma unroll
  for (int part = 0; part < 4; ++part)
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[part % 2 * 2]), "+d"(c[part % 2 * 2 + 1]) : "d"(a[part]), "d"(b[part / 2]));
#else
  __trap();
#endif
}

DEVICE float half_to_float(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

DEVICE unsigned short round_to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

DEVICE unsigned short round_to_half(double x) {
  unsigned short bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
  return bits;
}
#endif
