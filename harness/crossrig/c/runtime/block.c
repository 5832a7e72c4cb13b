#include "block.h"

#include "half.h"

crossrig_domain crossrig_domain_of(crossrig_type type) {
  switch (type) {
    case CROSSRIG_T_INT8:
    case CROSSRIG_T_INT16:
    case CROSSRIG_T_INT32:
    case CROSSRIG_T_INT64:
      return CROSSRIG_AS_SIGNED;
    case CROSSRIG_T_FLOAT16:
    case CROSSRIG_T_BFLOAT16:
    case CROSSRIG_T_FLOAT32:
      return CROSSRIG_AS_FLOAT;
    case CROSSRIG_T_FLOAT64:
      return CROSSRIG_AS_DOUBLE;
    default:
      return CROSSRIG_AS_UNSIGNED;
  }
}

#define LOAD(TYPE, T, member, convert)                                                   \
  case CROSSRIG_T_##TYPE:                                                                \
    for (size_t row = 0, to = 0; row < rows; row++) {                                    \
      const T *data = (const T *)from->data + row * row_step;                            \
      for (size_t k = 0; k < length; k++) block->member[to++] = convert(data[k * step]); \
    }                                                                                    \
    break

void crossrig_load_block(crossrig_block *block, crossrig_type type, const crossrig_rows *from,
                         size_t rows, size_t length) {
  size_t step = from->step, row_step = from->row_step;
  switch (type) {
    LOAD(BOOL, uint8_t, u, (bool));
    LOAD(INT8, int8_t, i, (int64_t));
    LOAD(INT16, int16_t, i, (int64_t));
    LOAD(INT32, int32_t, i, (int64_t));
    LOAD(INT64, int64_t, i, (int64_t));
    LOAD(UINT8, uint8_t, u, (uint64_t));
    LOAD(UINT16, uint16_t, u, (uint64_t));
    LOAD(UINT32, uint32_t, u, (uint64_t));
    LOAD(UINT64, uint64_t, u, (uint64_t));
    LOAD(FLOAT16, uint16_t, f, crossrig_from_float16);
    LOAD(BFLOAT16, uint16_t, f, crossrig_from_bfloat16);
    LOAD(FLOAT32, float, f, (float));
    LOAD(FLOAT64, double, d, (double));
    case CROSSRIG_T_OTHER:
      break;
  }
}

#define STORE(TYPE, T, member, convert)                                            \
  case CROSSRIG_T_##TYPE:                                                          \
    for (size_t k = 0; k < count; k++) ((T *)data)[k] = convert(block->member[k]); \
    break

void crossrig_store_block(void *data, crossrig_type type, const crossrig_block *block,
                          size_t count) {
  switch (type) {
    STORE(BOOL, uint8_t, u, (bool));
    STORE(INT8, uint8_t, u, (uint8_t));
    STORE(UINT8, uint8_t, u, (uint8_t));
    STORE(INT16, uint16_t, u, (uint16_t));
    STORE(UINT16, uint16_t, u, (uint16_t));
    STORE(INT32, uint32_t, u, (uint32_t));
    STORE(UINT32, uint32_t, u, (uint32_t));
    STORE(INT64, uint64_t, u, (uint64_t));
    STORE(UINT64, uint64_t, u, (uint64_t));
    STORE(FLOAT16, uint16_t, f, crossrig_to_float16);
    STORE(BFLOAT16, uint16_t, f, crossrig_to_bfloat16);
    STORE(FLOAT32, float, f, (float));
    STORE(FLOAT64, double, d, (double));
    case CROSSRIG_T_OTHER:
      break;
  }
}
