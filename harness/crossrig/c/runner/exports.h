/* The table that CROSSRIG_EXPORT fills before main() runs. */
#ifndef CROSSRIG_EXPORTS_H
#define CROSSRIG_EXPORTS_H

#include "runner.h"

size_t crossrig_export_count(void);

/* Sorted. A name that two functions claim comes twice, and the host refuses the artifact. */
const char *crossrig_export_name(size_t index);

#endif
