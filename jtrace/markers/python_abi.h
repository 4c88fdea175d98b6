/* The part of Python's stable ABI (3.11) that probes.c uses, so that building needs no headers. */
#pragma once
#pragma GCC visibility push(default)

#define NULL ((void *)0)

typedef long Py_ssize_t;
typedef struct PyObject { Py_ssize_t references; struct PyObject *type; } PyObject;
typedef struct { const char *name; void *function; int flags; const char *doc; } PyMethodDef;
typedef struct { int slot; void *value; } PyType_Slot;
typedef struct { const char *name; int size, item_size; unsigned flags; PyType_Slot *slots; } PyType_Spec;
typedef struct {
	PyObject head;
	void *private[3];
	const char *name, *doc;
	Py_ssize_t state_size;
	PyMethodDef *methods;
	void *slots, *traverse, *clear, *free;
} PyModuleDef;

enum { METH_VARARGS = 1, METH_KEYWORDS = 2, METH_NOARGS = 4, METH_O = 8, METH_FASTCALL = 0x80 };
enum { Py_tp_call = 50, Py_tp_dealloc = 52, Py_tp_methods = 64 };
enum { Py_TPFLAGS_DISALLOW_INSTANTIATION = 1 << 7, Py_TPFLAGS_IMMUTABLETYPE = 1 << 8 };
enum { PYTHON_ABI_VERSION = 3 };

extern PyObject _Py_NoneStruct, PyUnicode_Type, *PyExc_TypeError, *PyExc_ValueError;
#define Py_None (&_Py_NoneStruct)

PyObject *Py_NewRef(PyObject *);
void Py_DecRef(PyObject *);
int Py_IsInitialized(void);
PyObject *PyBool_FromLong(long);
char *PyBytes_AsString(PyObject *);
PyObject *PyDict_GetItem(PyObject *, PyObject *);
PyObject *PyDict_New(void);
void PyErr_Clear(void);
void PyErr_Fetch(PyObject **, PyObject **, PyObject **);
PyObject *PyErr_Format(PyObject *, const char *, ...);
PyObject *PyErr_Occurred(void);
void PyErr_Restore(PyObject *, PyObject *, PyObject *);
void PyErr_WriteUnraisable(PyObject *);
PyObject *PyEval_GetFrame(void);
PyObject *PyFrame_GetCode(PyObject *);
long PyLong_AsLong(PyObject *);
PyObject *PyLong_FromUnsignedLong(unsigned long);
int PyModule_AddObjectRef(PyObject *, const char *, PyObject *);
PyObject *PyModule_Create2(PyModuleDef *, int);
PyObject *PyObject_CallMethod(PyObject *, const char *, const char *, ...);
void PyObject_Free(void *);
PyObject *PyObject_GetAttr(PyObject *, PyObject *);
int PyObject_IsTrue(PyObject *);
PyObject *_PyObject_New(PyObject *);
unsigned long PyThread_get_thread_ident(void);
PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t);
Py_ssize_t PyTuple_Size(PyObject *);
PyObject *PyType_FromSpec(PyType_Spec *);
int PyType_IsSubtype(PyObject *, PyObject *);
PyObject *PyUnicode_AsEncodedString(PyObject *, const char *, const char *);
const char *PyUnicode_AsUTF8AndSize(PyObject *, Py_ssize_t *);
int PyUnicode_CompareWithASCIIString(PyObject *, const char *);
PyObject *PyUnicode_InternFromString(const char *);

#pragma GCC visibility pop
