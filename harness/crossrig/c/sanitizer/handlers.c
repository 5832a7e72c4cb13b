/* What code compiled with -fsanitize=undefined calls when a check fails.
 *
 * The compilers' own library is missing for most cross targets, and a bare trap would not say
 * which check failed. Each handler's first argument starts with the place in the source. */
#include <stdio.h>
#include <string.h>

#include "../runner/crash.h"

typedef struct {
  const char *file;
  uint32_t line, column;
} source_place;

typedef struct {
  uint16_t kind, info;
  char name[1];
} type_description;

typedef struct {
  source_place place;
  const type_description *type;
  uint8_t log_alignment, use;
} pointer_check;

/* Tabs part the kind, the details and the place. */
static void trap(const source_place *place, const char *kind, const char *details, void *caller) {
  static char text[400];
  const char *file = place->file ? place->file : "", *slash = strrchr(file, '/');
  snprintf(text, sizeof text, "%s\t%s\t%.100s:%lu", kind, details, slash ? slash + 1 : file,
           (unsigned long)place->line);
  crossrig_trap_undefined(text, caller);
}

static void bad_pointer(const pointer_check *check, uintptr_t address, void *caller) {
  char details[200];
  const char *use = check->use == 0 ? "load" : check->use == 1 ? "store" : "use";
  unsigned long alignment = 1ul << check->log_alignment, past = address % alignment;
  if (past) {
    snprintf(details, sizeof details, "%s of %.100s at an address that is not a multiple of %lu",
             use, check->type->name, alignment);
  } else {
    snprintf(details, sizeof details, "%s of %.100s", use, check->type->name);
  }
  const char *kind = past      ? "unaligned access"
                     : address ? "access past the end of an object"
                               : "null pointer";
  trap(&check->place, kind, details, caller);
}

/* Each has two names: the second is for -fno-sanitize-recover. */
#define HANDLER(name, parameters, action)           \
  void __ubsan_handle_##name parameters { action; } \
  void __ubsan_handle_##name##_abort parameters __attribute__((alias("__ubsan_handle_" #name)));
#define CALLER __builtin_return_address(0)
#define PLAIN(name, kind) HANDLER(name, (void *place), trap(place, kind, "", CALLER))

HANDLER(type_mismatch_v1, (void *check, void *address),
        bad_pointer(check, (uintptr_t)address, CALLER))
PLAIN(add_overflow, "signed overflow in +")
PLAIN(sub_overflow, "signed overflow in -")
PLAIN(mul_overflow, "signed overflow in *")
PLAIN(negate_overflow, "signed overflow in a negation")
PLAIN(divrem_overflow, "division by zero, or of the least integer by -1")
PLAIN(shift_out_of_bounds, "shift out of range")
PLAIN(out_of_bounds, "array index out of range")
PLAIN(pointer_overflow, "pointer arithmetic that wraps or starts from NULL")
PLAIN(float_cast_overflow, "float that does not fit the integer type")
PLAIN(load_invalid_value, "bool or enum with an invalid value")
PLAIN(vla_bound_not_positive, "array whose length is not positive")
PLAIN(nonnull_arg, "NULL passed to a function that forbids it")
PLAIN(nonnull_return_v1, "NULL returned from a function that forbids it")
PLAIN(invalid_builtin, "invalid argument to a builtin")
PLAIN(alignment_assumption, "false assumption about alignment")
PLAIN(builtin_unreachable, "code marked unreachable was reached")
PLAIN(missing_return, "function that ends without returning a value")
