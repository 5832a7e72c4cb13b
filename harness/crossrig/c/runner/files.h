/* Arguments that are files on the device, or that are too large to be anything but holes. */
#ifndef CROSSRIG_FILES_H
#define CROSSRIG_FILES_H

#include "decode.h"

/* Each adds an input, from a payload that calls/files.py describes. */
crossrig_decoding crossrig_add_path(crossrig_call *call, const char *keyword, size_t keyword_length,
                                    const uint8_t *payload, size_t size);
crossrig_decoding crossrig_add_sparse(crossrig_call *call, const char *keyword,
                                      size_t keyword_length, const uint8_t *payload, size_t size);

/* Makes an output of each file that the subject was to write. Calls crossrig_error() if it can't.
 */
void crossrig_collect_files(crossrig_call *call);

/* During a call with holes in an input: the buffer that all outputs named "filler.N" share, or NULL
 * for any other output. Gigabytes can then pass through a loader on a device that has far less. */
void *crossrig_filler(const char *name, size_t size);

/* Removes an input's file, or its mapping. */
void crossrig_release_file(crossrig_slot *slot);

/* The built-in "crossrig.files". It gives the most memory of its own, in bytes, that the process
 * was seen to hold during the last call with holes. A runner that has it takes these arguments. */
crossrig_status crossrig_memory_held(crossrig_call *call, const crossrig_tensor *inputs,
                                     int32_t count);

#endif
