// The header's contracts, from plain C. Its argument is the back end; on a GPU it tries more.

#include <laplan.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, laplan_message()), exit(1)
#define OK(call) EXPECT((call) == LAPLAN_STATUS_OK)
#define REFUSED(call, status, words) EXPECT((call) == LAPLAN_STATUS_##status && strstr(laplan_message(), words))

static const char TEXT[] =
    "Plan(sizes: { \"batch\": 9 }, inputs: { \"a\": (shape: [\"batch\", 1, 1]) },"
    "steps: { \"lu\": Getrf(a: \"a\"), \"inverse\": Getri(lu: \"lu\") }, outputs: [\"inverse\"])";

static void mistakes_have_codes_and_messages(laplan_plan* plan, laplan_run* run) {
  laplan_plan* none = plan;
  laplan_run* no_run;
  float three[3];
  REFUSED(laplan_plan_from_bytes(TEXT, 20, &none), BAD_PLAN, "plan:1:");
  EXPECT(!none && !laplan_last_failure().step);
  REFUSED(laplan_plan_load("no such plan.ron", &none), FILE, "no such plan.ron");
  REFUSED(laplan_plan_load(NULL, &none), BAD_CALL, "`path` is null");
  REFUSED(laplan_plan_from_bytes(TEXT, SIZE_MAX, &none), BAD_CALL, "long");
  REFUSED(laplan_plan_set_size(plan, "\xff", 1), BAD_CALL, "UTF-8");
  REFUSED(laplan_plan_set_dtype(plan, "double"), BAD_CALL, "f64");
  REFUSED(laplan_prepare(plan, "gpu", 0, &no_run), BAD_CALL, "`cuda`");
  REFUSED(laplan_prepare(plan, "cuda", 9999, &no_run), CUDA, "");
  REFUSED(laplan_replay(NULL, "main"), BAD_CALL, "`run` is null");
  REFUSED(laplan_replay(run, "other"), BAD_CALL, "`main`");
  REFUSED(laplan_replay(run, "main"), BAD_CALL, "no value");
  REFUSED(laplan_write(run, "a", three, 8), BAD_CALL, "3 elements");
  REFUSED(laplan_read(run, "inverse", three, sizeof three), BAD_CALL, "before");
  REFUSED(laplan_bind(run, (laplan_binding[]){{"a", three}, {"inverse", three + 1}}, 2), BAD_CALL, "overlaps");
  laplan_plan_free(NULL);
  laplan_run_free(NULL);
}

static void a_failed_item_is_named_once(laplan_run* run) {
  float a[3] = {2, 0, 4}, inverse[3];
  OK(laplan_write(run, "a", a, sizeof a));
  OK(laplan_replay(run, "main"));
  bool ready = false;
  while (laplan_poll(run, &ready) == LAPLAN_STATUS_OK) EXPECT(!ready);
  EXPECT(ready);
  REFUSED(laplan_read(run, "inverse", inverse, sizeof inverse), ITEM_FAILED, "singular");
  const laplan_failure failure = laplan_last_failure();
  EXPECT(!strcmp(failure.step, "lu") && failure.rank == 1 && failure.item[0] == 1 && failure.info == 1);
  EXPECT(inverse[0] == 0.5f && isnan(inverse[1]) && inverse[2] == 0.25f);
  OK(laplan_check(run));
}

static void items_past_the_count_are_left_alone(laplan_run* run) {
  float a[3] = {8, 0, 0}, inverse[3];
  REFUSED(laplan_set_count(run, 4), BAD_CALL, "3");
  OK(laplan_set_count(run, 1));
  OK(laplan_write(run, "a", a, sizeof a));
  OK(laplan_replay(run, "main"));
  OK(laplan_read(run, "inverse", inverse, sizeof inverse));
  EXPECT(inverse[0] == 0.125f && inverse[2] == 0.25f);
}

// The second run inverts the first one's result, where it lies.
static void memory_is_supplied_from_the_start(laplan_plan* plan, laplan_run* first) {
  laplan_compiled* compiled;
  laplan_run* second;
  size_t workspace_bytes;
  void* address;
  float back[3];
  OK(laplan_address(first, "inverse", &address));
  OK(laplan_compile(plan, 0, &compiled, &workspace_bytes));
  OK(laplan_allocate(compiled, &(laplan_binding){"a", address}, 1, NULL, 0, &second));
  OK(laplan_replay_on(second, "main", NULL));
  REFUSED(laplan_read(second, "inverse", back, sizeof back), ITEM_FAILED, "NaN");
  EXPECT(back[0] == 8 && back[2] == 4);
  REFUSED(laplan_record(second, "main", NULL), BAD_CALL, "not being captured");
  laplan_run_free(second);
}

int main(int argc, char** argv) {
  laplan_plan* plan;
  laplan_run* run;
  laplan_layout layout;
  OK(laplan_plan_from_bytes(TEXT, strlen(TEXT), &plan));
  OK(laplan_plan_set_size(plan, "batch", 3));
  OK(laplan_plan_set_dtype(plan, "f32"));
  OK(laplan_plan_tune(plan));
  OK(laplan_plan_set_varying(plan, "batch"));
  OK(laplan_prepare(plan, argc > 1 ? argv[1] : "cpu", 0, &run));
  OK(laplan_describe(run, "inverse", &layout));
  EXPECT(!strcmp(layout.dtype, "f32") && layout.rank == 3 && layout.shape[0] == 3 && layout.dense_bytes == 12);
  mistakes_have_codes_and_messages(plan, run);
  a_failed_item_is_named_once(run);
  items_past_the_count_are_left_alone(run);
  if (laplan_on_gpu(run)) memory_is_supplied_from_the_start(plan, run);
  laplan_run_free(run);
  laplan_plan_free(plan);
}
