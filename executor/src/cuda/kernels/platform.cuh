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
