/* Makes the runner a module of Python's, whose exports are Python functions.
 *
 * The runner still reads every call and writes every reply, so a Python subject has all that the
 * wire offers. subjects/python/on_device/crossrig_subject.py turns the inputs into arrays.
 *
 * A function gets copies of its inputs, since Python code may keep what it is given. Each is
 * copied back after the call. That fills an `Out`, and lets the runner see a changed input. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "copies.h"
#include "crash.h"
#include "guarded_bytes.h"
#include "own_arrays.h"
#include "stable_abi.h"

/* crossrig_subject.py has the same. */
enum { TENSOR, BYTES, PATH };

int crossrig_serve(void); /* The runner's main. */

/* The linker gives this only to programs. The runner's stack trace, which is unused here, names it.
 */
const char __executable_start[1];

static PyObject *dispatch;
static crossrig_call *running;
static bool may_change_inputs;

typedef struct {
  int kind;
  uint8_t *start;
  size_t size;
} extent;

/* To C, a file at an aligned address is the same as one at an odd address. */
static bool is_the_file(const crossrig_slot *slot) {
  static const char *const takers[] = {"load_params_", "run_model_", "keep_model_"};
  if (slot != running->inputs.slots + running->first_input || slot->name_length) return false;
  const crossrig_tensor *forwarded = running->first_input ? &running->inputs.tensors[0] : NULL;
  const char *name = forwarded ? forwarded->data : running->function;
  size_t length = forwarded ? (size_t)forwarded->shape[0] : running->function_length;
  for (size_t i = 0; i < sizeof takers / sizeof *takers; i++) {
    if (length >= strlen(takers[i]) && !memcmp(name, takers[i], strlen(takers[i]))) return true;
  }
  return false;
}

static extent extent_of(const crossrig_tensor *tensor, const crossrig_slot *slot) {
  extent found = {TENSOR, slot->buffer.data, slot->buffer.size};
  if (slot->path) return (extent){PATH, tensor->data, strlen(tensor->data)};
  if (!found.start) { /* An `Out`, or an input with holes. */
    found.start = tensor->data;
    crossrig_byte_count(tensor->dtype, tensor->shape, tensor->ndim, &found.size);
  }
  /* The runner aligns tensors, and puts bytes at an odd address. */
  if (slot->mapping || (uintptr_t)found.start % 2 || is_the_file(slot)) found.kind = BYTES;
  return found;
}

static PyObject *tuple_of(const int64_t *numbers, int32_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (int32_t at = 0; tuple && at < count; at++) {
    PyTuple_SetItem(tuple, at, PyLong_FromLongLong(numbers[at]));
  }
  return tuple;
}

/* The buffer that holds a tensor, or NULL. That of an `Out` is among the outputs. */
static const crossrig_buffer *buffer_of(const crossrig_tensor *tensor, const crossrig_slot *slot) {
  if (slot->buffer.data) return &slot->buffer;
  for (int32_t i = 0; i < running->outputs.count; i++) {
    const crossrig_buffer *output = &running->outputs.slots[i].buffer;
    if (output->data && output->data == tensor->data) return output;
  }
  return NULL;
}

/* (data, kind, keyword, dtype, shape, strides, offset), or NULL if memory ran out. */
static PyObject *describe_input(int32_t index, const crossrig_tensor *tensor,
                                const crossrig_slot *slot) {
  extent bytes = extent_of(tensor, slot);
  const crossrig_buffer *buffer = bytes.kind == TENSOR ? buffer_of(tensor, slot) : NULL;
  ptrdiff_t offset = 0;
  PyObject *data = buffer ? crossrig_guarded_copy(index, buffer, &offset) : NULL;
  if (bytes.kind == BYTES && slot->buffer.data) data = crossrig_guarded_bytes(&slot->buffer);
  if (!data) {
    data = (bytes.kind == TENSOR ? PyByteArray_FromStringAndSize : PyBytes_FromStringAndSize)(
        (const char *)bytes.start, (ptrdiff_t)bytes.size);
  }
  offset += (uint8_t *)tensor->data + tensor->byte_offset - bytes.start;
  return Py_BuildValue("(NiyiNNn)", data, bytes.kind, slot->name ? slot->name : "",
                       tensor->dtype.code << 8 | tensor->dtype.bits,
                       tuple_of(tensor->shape, tensor->ndim),
                       tuple_of(tensor->strides, tensor->strides ? tensor->ndim : 0), offset);
}

static void copy_back(const crossrig_tensor *tensor, crossrig_slot *slot, PyObject *input) {
  extent bytes = extent_of(tensor, slot);
  PyObject *data = PyTuple_GetItem(input, 0);
  if (bytes.kind == TENSOR && !may_change_inputs && (size_t)PyByteArray_Size(data) == bytes.size) {
    memcpy(bytes.start, PyByteArray_AsString(data), bytes.size);
  } else if (bytes.kind == BYTES && slot->buffer.data) { /* An extension can change even bytes. */
    memcpy(bytes.start, PyBytes_AsString(data), bytes.size);
    slot->overrun = crossrig_bytes_overrun(&slot->buffer);
  }
}

/* A built-in that calls another export has that one's name as its first input. */
static PyObject *export_name(const crossrig_call *call) {
  if (!call->first_input) {
    return PyBytes_FromStringAndSize(call->function, (ptrdiff_t)call->function_length);
  }
  const crossrig_tensor *name = &call->inputs.tensors[0];
  return PyBytes_FromStringAndSize(name->data, (ptrdiff_t)name->shape[0]);
}

/* `result` is (status, message). */
static crossrig_status status_of(crossrig_call *call, PyObject *result) {
  int status;
  const char *message;
  if (!result || !PyArg_ParseTuple(result, "iy", &status, &message)) {
    PyErr_Print();
    exit(70);
  }
  if (status != CROSSRIG_OK) crossrig_error(call, "%s", message);
  Py_DecRef(result);
  return (crossrig_status)status;
}

static crossrig_status call_python(crossrig_call *call, const crossrig_tensor *tensors,
                                   int32_t count) {
  crossrig_slot *slots = call->inputs.slots + call->first_input;
  PyObject *name = export_name(call), *inputs = PyTuple_New(count);
  bool made = name && inputs;
  running = call;
  may_change_inputs = false;
  for (int32_t i = 0; made && i < count; i++) {
    PyObject *input = describe_input(i, &tensors[i], &slots[i]);
    made = input && PyTuple_SetItem(inputs, i, input) == 0;
  }
  crossrig_status status = CROSSRIG_UNSUPPORTED;
  if (made) {
    status = status_of(call, PyObject_CallFunctionObjArgs(dispatch, name, inputs, (PyObject *)0));
    for (int32_t i = 0; i < count; i++) {
      if (crossrig_copy_back(i, !may_change_inputs)) continue;
      copy_back(&tensors[i], &slots[i], PyTuple_GetItem(inputs, i));
    }
  } else {
    PyErr_Clear();
    call->output_failure = CROSSRIG_NO_MEMORY;
  }
  Py_DecRef(name);
  Py_DecRef(inputs);
  crossrig_release_copies();
  crossrig_release_bytes();
  return status;
}

/* allow_changes() lets the running call change its arrays, though not write beyond them. */
static PyObject *allow_changes(PyObject *module, PyObject *arguments) {
  (void)module, (void)arguments;
  may_change_inputs = true;
  return Py_BuildValue("");
}

/* guard_own_arrays(array_api): see own_arrays.h. */
static PyObject *guard_own_arrays(PyObject *module, PyObject *arguments) {
  (void)module;
  return crossrig_guard_own_arrays(PyTuple_GetItem(arguments, 0)) ? Py_BuildValue("") : NULL;
}

/* check_end(result) stops the call if the NUL that closes those bytes was overwritten. */
static PyObject *check_end(PyObject *module, PyObject *arguments) {
  PyObject *bytes = PyTuple_GetItem(arguments, 0);
  (void)module;
  if (PyBytes_AsString(bytes)[PyBytes_Size(bytes)]) {
    crossrig_trap_undefined("write past the end of bytes\t\tseen in its result", NULL);
  }
  return Py_BuildValue("");
}

static bool hit_guard(crossrig_call *call, const void *address) {
  return crossrig_hit_guard_of_copy(call, address) || crossrig_hit_guard_of_bytes(call, address);
}

/* output((name,) or (), dtype, shape) -> its memory, or None if crossrig_output() gave none. */
static PyObject *output(PyObject *module, PyObject *arguments) {
  PyObject *label, *dims;
  const char *name = NULL;
  int key;
  int64_t shape[CROSSRIG_MAX_RANK];
  (void)module;
  if (!PyArg_ParseTuple(arguments, "OiO", &label, &key, &dims)) return NULL;
  if (PyTuple_Size(label) > 0 && !PyArg_ParseTuple(label, "y", &name)) return NULL;
  int32_t ndim = (int32_t)PyTuple_Size(dims);
  for (int32_t axis = 0; axis < ndim && axis < CROSSRIG_MAX_RANK; axis++) {
    shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(dims, axis));
  }
  crossrig_dtype dtype = {(uint8_t)(key >> 8), (uint8_t)key, 1};
  size_t size;
  char *data = crossrig_output(running, name, dtype, shape, ndim);
  if (!data || !crossrig_byte_count(dtype, shape, ndim, &size)) return Py_BuildValue("");
  return PyMemoryView_FromMemory(data, (ptrdiff_t)size, PyBUF_WRITE);
}

static const char *text_of(PyObject *code, const char *attribute) {
  PyObject *text = PyObject_GetAttrString(code, attribute);
  const char *utf8 = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
  return utf8 ? utf8 : "";
}

/* The innermost frames, with a tab after each. The process is about to end, so nothing is freed. */
static void locate_crash(char *text, size_t room) {
  PyGILState_Ensure(); /* Making a frame's object needs the lock, which C code may have let go. */
  void *thread = PyGILState_GetThisThreadState();
  PyObject *frame = thread ? PyThreadState_GetFrame(thread) : NULL;
  for (int shown = 0; frame && shown < 3; frame = PyFrame_GetBack(frame), shown++) {
    PyObject *code = PyFrame_GetCode(frame);
    const char *path = text_of(code, "co_filename"), *slash = strrchr(path, '/');
    const char *file = slash ? slash + 1 : path;
    if (!strncmp(file, "crossrig_", strlen("crossrig_"))) return;
    size_t used = strlen(text);
    snprintf(text + used, room - used, "%s (%s:%d)\t", text_of(code, "co_name"), file,
             PyFrame_GetLineNumber(frame));
  }
}

/* serve(dispatch, names) answers calls until there are no more, and gives the exit status. */
static PyObject *serve(PyObject *module, PyObject *arguments) {
  PyObject *names;
  (void)module;
  if (!PyArg_ParseTuple(arguments, "OO", &dispatch, &names)) return NULL;
  for (ptrdiff_t at = 0; at < PyTuple_Size(names); at++) {
    const char *name = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, at), NULL);
    if (!name) return NULL;
    crossrig_register(name, call_python);
  }
  crossrig_locate_crash = locate_crash;
  crossrig_other_guards = hit_guard;
  return PyLong_FromLongLong(crossrig_serve());
}

PyObject *PyInit_crossrig_runner(void) {
  static PyMethodDef methods[] = {{"serve", serve, METH_VARARGS, NULL},
                                  {"output", output, METH_VARARGS, NULL},
                                  {"allow_changes", allow_changes, METH_VARARGS, NULL},
                                  {"guard_own_arrays", guard_own_arrays, METH_VARARGS, NULL},
                                  {"check_end", check_end, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {
      .references = 1, .name = "crossrig_runner", .size = -1, .methods = methods};
  return PyModule_Create2(&definition, PYTHON_ABI_VERSION);
}
