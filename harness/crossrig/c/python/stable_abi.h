/* The few names of CPython's stable ABI that the bridge uses.
 *
 * They are declared here because a target's Python may come without headers. */
#ifndef CROSSRIG_STABLE_ABI_H
#define CROSSRIG_STABLE_ABI_H

#include <stddef.h>

typedef struct PyObject PyObject;
#define REFERENCES(object) (*(const ptrdiff_t *)(object))

typedef struct {
  ptrdiff_t references;
  void *type;
  ptrdiff_t size;
} PyVarObject;

typedef struct {
  const char *name;
  PyObject *(*function)(PyObject *module, PyObject *arguments);
  int flags;
  const char *doc;
} PyMethodDef;

typedef struct {
  ptrdiff_t references;
  void *type, *init;
  ptrdiff_t index;
  PyObject *copy;
  const char *name, *doc;
  ptrdiff_t size;
  PyMethodDef *methods;
  void *slots, *traverse, *clear, *free;
} PyModuleDef;

enum { METH_VARARGS = 1, PYTHON_ABI_VERSION = 3, PyBUF_WRITE = 0x200 };

PyObject *PyModule_Create2(PyModuleDef *definition, int version);
int PyArg_ParseTuple(PyObject *arguments, const char *format, ...);
PyObject *Py_BuildValue(const char *format, ...);
PyObject *PyObject_CallFunctionObjArgs(PyObject *function, ...);
PyObject *PyObject_GetAttrString(PyObject *object, const char *name);
void Py_IncRef(PyObject *object);
void Py_DecRef(PyObject *object);
void PyErr_Clear(void);
void PyErr_Print(void);

PyObject *PyTuple_New(ptrdiff_t size);
ptrdiff_t PyTuple_Size(PyObject *tuple);
PyObject *PyTuple_GetItem(PyObject *tuple, ptrdiff_t index);
int PyTuple_SetItem(PyObject *tuple, ptrdiff_t index, PyObject *item);
PyObject *PyLong_FromLongLong(long long value);
long long PyLong_AsLongLong(PyObject *number);
PyObject *PyBytes_FromStringAndSize(const char *bytes, ptrdiff_t size);
PyObject *PyByteArray_FromStringAndSize(const char *bytes, ptrdiff_t size);
char *PyBytes_AsString(PyObject *bytes);
char *PyByteArray_AsString(PyObject *array);
ptrdiff_t PyByteArray_Size(PyObject *array);
PyObject *PyMemoryView_FromMemory(char *memory, ptrdiff_t size, int flags);
const char *PyUnicode_AsUTF8AndSize(PyObject *text, ptrdiff_t *size);
ptrdiff_t PyBytes_Size(PyObject *bytes);
PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *));
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);

int PyGILState_Ensure(void);
void *PyGILState_GetThisThreadState(void);
PyObject *PyThreadState_GetFrame(void *thread);
PyObject *PyFrame_GetBack(PyObject *frame); /* Public, though not in the stable ABI. */
PyObject *PyFrame_GetCode(PyObject *frame);
int PyFrame_GetLineNumber(PyObject *frame);

#endif
