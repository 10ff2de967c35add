// Laplan's C interface. Made by `cbindgen --output include/laplan.h` in bindings/c; do not edit.
//
// Strings are UTF-8 and end in a NUL. A null pointer is an error unless it is said to be allowed, and any other
// must be valid. A plan or a run may move between threads, and is used by one at a time.

#ifndef LAPLAN_H
#define LAPLAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What a call came to. After anything but LAPLAN_STATUS_OK, laplan_message says more.
typedef enum laplan_status {
  // It worked.
  LAPLAN_STATUS_OK = 0,
  // An item of the batch failed, and laplan_last_failure says which. The other items' results are good.
  LAPLAN_STATUS_ITEM_FAILED = 1,
  // The plan has a mistake, is damaged, or cannot be scheduled.
  LAPLAN_STATUS_BAD_PLAN = 2,
  // An argument is wrong, or the call came out of order.
  LAPLAN_STATUS_BAD_CALL = 3,
  // A file could not be read.
  LAPLAN_STATUS_FILE = 4,
  // The host or the GPU has too little memory.
  LAPLAN_STATUS_OUT_OF_MEMORY = 5,
  // CUDA could not be used, or refused a call.
  LAPLAN_STATUS_CUDA = 6,
  // Laplan has a bug. Free the plan or run that it was given.
  LAPLAN_STATUS_INTERNAL = 7,
} laplan_status;

// A plan that is compiled for a device, with no memory allocated yet.
typedef struct laplan_compiled laplan_compiled;

// A plan, and the choices that it will be prepared with.
typedef struct laplan_plan laplan_plan;

// A plan that is ready to replay.
typedef struct laplan_run laplan_run;

// The first item that failed since status was last taken.
typedef struct laplan_failure {
  // The step that reported it.
  const char *step;
  // The item's index, from 0, along each batch axis of that step.
  const size_t *item;
  // How many such axes there are.
  size_t rank;
  // LAPACK's positive `info`, or a negative code for another cause.
  int32_t info;
  // How many replays had finished before the one that failed.
  uint64_t replay;
} laplan_failure;

// The caller's memory for an input or an output: on the GPU, or on the host if the run is on the CPU.
typedef struct laplan_binding {
  // The input or output.
  const char *name;
  // Its element whose indices are all 0. If its layout has `pointers`, a table of such pointers, one for each
  // item, which every replay reads afresh.
  const void *address;
} laplan_binding;

// How an input or an output lies in memory. Its pointers are valid as long as the run.
typedef struct laplan_layout {
  // The dtype's name, such as "cf64".
  char dtype[8];
  // The number of axes.
  size_t rank;
  // The length of each.
  const size_t *shape;
  // The stride of each in bound memory, in elements.
  const int64_t *strides;
  // The size of a dense copy, which laplan_write and laplan_read take.
  size_t dense_bytes;
} laplan_layout;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// What went wrong in this thread's last call that failed. It is valid until the next one does.
const char *laplan_message(void);

// The item behind this thread's last error, valid as long as the message. `step` is null if it was another error.
struct laplan_failure laplan_last_failure(void);

// Reads a plan's text, or a prebuilt plan, from a file.
enum laplan_status laplan_plan_load(const char *path, struct laplan_plan **plan);

// Takes a plan's text, without its NUL, or a prebuilt plan. The bytes are not needed afterwards.
enum laplan_status laplan_plan_from_bytes(const void *data, size_t bytes, struct laplan_plan **plan);

// Sets a size.
enum laplan_status laplan_plan_set_size(struct laplan_plan *plan, const char *name, size_t value);

// Sets the dtype of inputs that name none: "f16", "f32", "f64", "cf32", "cf64", "i32" or "bool".
enum laplan_status laplan_plan_set_dtype(struct laplan_plan *plan, const char *dtype);

// Sets a budget for workspace. Without one, the budget is what the device has free.
enum laplan_status laplan_plan_set_memory(struct laplan_plan *plan, size_t bytes);

// Makes the first step that reads or writes a NaN or an infinity a failure.
enum laplan_status laplan_plan_check_numerics(struct laplan_plan *plan);

// Makes preparing and compiling time the candidate teams and algorithms on the GPU, and take the fastest.
enum laplan_status laplan_plan_tune(struct laplan_plan *plan);

// Lets a replay cover just the first items of a size, as many as laplan_set_count says.
enum laplan_status laplan_plan_set_varying(struct laplan_plan *plan, const char *size);

// Frees a plan, or null. What was made from it lives on.
void laplan_plan_free(struct laplan_plan *plan);

// Does everything slow. `backend` is "cuda", "cpu", or "auto" for the GPU if it can be used; `gpu` is its number.
enum laplan_status laplan_prepare(const struct laplan_plan *plan,
                                  const char *backend,
                                  size_t gpu,
                                  struct laplan_run **run);

// The first half of laplan_prepare, for a caller with an allocator: it compiles for a GPU, and allocates nothing.
enum laplan_status laplan_compile(const struct laplan_plan *plan,
                                  size_t gpu,
                                  struct laplan_compiled **compiled,
                                  size_t *workspace_bytes);

// The second half. It frees `compiled` whatever it returns, and allocates only what is not bound here, as by
// laplan_bind. `workspace` is null, or device memory aligned to 256 bytes that outlives the run.
enum laplan_status laplan_allocate(struct laplan_compiled *compiled,
                                   const struct laplan_binding *bindings,
                                   size_t count,
                                   void *workspace,
                                   size_t workspace_bytes,
                                   struct laplan_run **run);

// Frees a compiled plan that will not be allocated, or null.
void laplan_compiled_free(struct laplan_compiled *compiled);

// Whether a run is on a GPU. False for null.
bool laplan_on_gpu(const struct laplan_run *run);

// Why "auto" chose the CPU, or why a prebuilt plan was planned again. Null if neither happened.
const char *laplan_note(const struct laplan_run *run);

// Describes an input or an output.
enum laplan_status laplan_describe(struct laplan_run *run, const char *name, struct laplan_layout *layout);

// Copies dense row-major elements from the host into an input, after every replay so far.
enum laplan_status laplan_write(struct laplan_run *run, const char *name, const void *data, size_t bytes);

// Waits, copies an output or an input to the host, dense and row-major, and then does laplan_check.
enum laplan_status laplan_read(struct laplan_run *run, const char *name, void *data, size_t bytes);

// Makes later replays use the caller's memory, in the plan's `layouts`. If one binding is refused, none is made.
// The memory must last until it is bound no longer and the replays that use it have finished.
enum laplan_status laplan_bind(struct laplan_run *run, const struct laplan_binding *bindings, size_t count);

// Makes later replays use the run's own memory again. If the array was bound, it is left with no value.
enum laplan_status laplan_unbind(struct laplan_run *run, const char *name);

// The address of an array on the GPU, for the caller's kernels to use between replays.
enum laplan_status laplan_address(struct laplan_run *run, const char *name, void **address);

// Makes later replays cover the first `count` items of the varying size, with no allocation and no wait.
enum laplan_status laplan_set_count(struct laplan_run *run, size_t count);

// The same, in the order of a stream as for laplan_replay_on, for a graph that holds a recorded replay.
enum laplan_status laplan_set_count_on(struct laplan_run *run, size_t count, void *stream);

// Starts a replay of an entry, such as "main". On a GPU it does not wait.
enum laplan_status laplan_replay(struct laplan_run *run, const char *entry);

// Starts a replay on a cudaStream_t of the primary context; null is the default stream. The stream must last until
// the run has waited, or moved to another.
enum laplan_status laplan_replay_on(struct laplan_run *run, const char *entry, void *stream);

// Adds a replay to the graph that is being captured from a stream. The run, and the memory bound now, must outlive
// that graph's launches, which must finish before the run is used in any other way.
enum laplan_status laplan_record(struct laplan_run *run, const char *entry, void *stream);

// Waits for every replay so far, and takes the status: a failed item is reported once, as LAPLAN_STATUS_ITEM_FAILED.
enum laplan_status laplan_check(struct laplan_run *run);

// Looks at the status without waiting and without taking it. On a GPU one call asks, behind every replay so far,
// and a later one sets `ready` and returns the answer.
enum laplan_status laplan_poll(struct laplan_run *run, bool *ready);

// Waits for a run's work and frees it. Null is allowed.
void laplan_run_free(struct laplan_run *run);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* LAPLAN_H */
