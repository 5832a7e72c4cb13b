#include <Python.h>
#include <signal.h>

static PyObject *read_length(PyObject *self, PyObject *header) {
  uint32_t length;
  memcpy(&length, PyBytes_AsString(header), sizeof length); /* The same bug. */
  return PyLong_FromUnsignedLong(length);
}

static PyObject *crash(PyObject *self, PyObject *nothing) {
  return PyLong_FromLong(raise(SIGSEGV));
}

static PyMethodDef methods[] = {
    {"read_length", read_length, METH_O}, {"crash", crash, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
