/* Finds a parallel loop whose tasks would race on threads, though here they run in turn.
 *
 * With no reference, such a kernel gives one answer on every device, and would pass. So no two
 * tasks may change the same byte of a watched tensor, and the kernel must give the same answer
 * when it runs again with its tasks in the other order. */
#ifndef CROSSRIG_TVM_RACES_H
#define CROSSRIG_TVM_RACES_H

#include <stdbool.h>
#include <stddef.h>

/* Watches the copy that a kernel gets of a tensor. False if memory ran out. */
bool crossrig_races_watch(void *copy, const void *original, size_t size);

/* The backend calls these for each parallel loop, and after each of its tasks. */
void crossrig_races_begin_loop(void);
void crossrig_races_end_task(void);

/* True while tasks are to run first to last. */
bool crossrig_races_run_forward(void);

/* If a loop was watched, keeps the answer, puts the inputs back, and is true. The kernel must then
 * run once more, before `crossrig_races_compare`. */
bool crossrig_races_prepare_rerun(void);
void crossrig_races_compare(void);

/* Call it at the end of each call. */
void crossrig_races_forget(void);

#endif
