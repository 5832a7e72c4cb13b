/* A libFuzzer target for the runner's call decoder. */
#include <assert.h>
#include <string.h>

#include "decode.h"

static void check_inputs(crossrig_call *call) {
  assert(call->function_length < sizeof call->function);
  for (int32_t i = 0; i < call->inputs.count; i++) {
    const crossrig_tensor *input = &call->inputs.tensors[i];
    size_t size;
    assert(crossrig_byte_count(input->dtype, input->shape, input->ndim, &size));
    assert(strlen(crossrig_input_name(call, i)) <= call->inputs.slots[i].name_length);
    const volatile uint8_t *data = input->data;
    if (size && input->strides) {
      int64_t first = (int64_t)input->byte_offset, last = first;
      for (int32_t axis = 0; axis < input->ndim; axis++) {
        last += (input->shape[axis] - 1) * input->strides[axis] * (input->dtype.bits / 8);
      }
      (void)(data[first] + data[last]);
    } else if (size) {
      (void)(data[0] + data[size - 1]);
    }
  }
  assert(!crossrig_call_misused_memory(call));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static crossrig_call call;
  crossrig_source source = {.next = data, .end = data + size, .fd = -1};
  crossrig_decoding result;
  do {
    result = crossrig_decode(&source, &call);
    if (result == CROSSRIG_DECODED) check_inputs(&call);
    crossrig_call_reset(&call);
  } while (result == CROSSRIG_DECODED || result == CROSSRIG_NOT_LOADED);
  return 0;
}

/* A call may rightly ask for an output of any size, which is then filled. The link sends the
 * decoder's requests here, so that the fuzzer plays a device with little memory. */
bool __real_crossrig_buffer_make(crossrig_buffer *buffer, size_t size, bool odd, uint8_t canary);
bool __wrap_crossrig_buffer_make(crossrig_buffer *buffer, size_t size, bool odd, uint8_t canary) {
  return size <= 2 << 20 && __real_crossrig_buffer_make(buffer, size, odd, canary);
}
