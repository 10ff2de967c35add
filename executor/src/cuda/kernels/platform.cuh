// What C++ cannot say. The host emulator in the tests has its own version of these.
// Every kernel begins with this file.

#define DEVICE __device__ __forceinline__

#ifdef __CUDACC__
DEVICE char* dynamic_shared() {
  extern __shared__ __align__(16) char bytes[];
  return bytes;
}

// Starts a copy from global to shared memory that passes through no register.
template <class T> DEVICE void start_copy(T& to, const T& from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(unsigned(__cvta_generic_to_shared(&to))), "l"(&from), "n"(sizeof(T)));
}

// Waits for the copies that this thread has started.
DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// 1 / x to 20 bits or more, if both are normal numbers.
DEVICE double estimate_reciprocal(double x) { asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x)); return x; }
DEVICE float estimate_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// Called on each turn of a loop that waits for another warp.
DEVICE void let_others_run() {}

// Orders this thread's earlier accesses before its later ones for the whole device, at less cost than `__threadfence`.
DEVICE void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// Hides what x is from the optimizer, which would otherwise work out every address that depends on it at the start
// of the kernel, and spill them.
DEVICE int opaque(int x) {
  asm volatile("" : "+r"(x));
  return x;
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
