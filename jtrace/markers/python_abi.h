/*
 * The part of Python's API that probes.c uses, so that building needs no headers. It is the stable
 * ABI of 3.11, or with Py_GIL_DISABLED the ABI of a free-threaded build.
 */
#pragma once
#pragma GCC visibility push(default)

#define NULL ((void *)0)

typedef long Py_ssize_t;

#ifdef Py_GIL_DISABLED
typedef struct PyObject {
	unsigned long thread;
	unsigned flags, local_references;
	Py_ssize_t shared_references;
	struct PyObject *type;
} PyObject;
#define STATIC_OBJECT_HEAD { .local_references = ~0U }

/* A critical section does for one object what the GIL does for all. */
typedef struct { void *private[2]; } PyCriticalSection;
void PyCriticalSection_Begin(PyCriticalSection *, PyObject *);
void PyCriticalSection_End(PyCriticalSection *);
#define LOCK_FOR_SCOPE(object)                                                     \
	PyCriticalSection section __attribute__((cleanup(PyCriticalSection_End))); \
	PyCriticalSection_Begin(&section, object)
#else
typedef struct PyObject { Py_ssize_t references; struct PyObject *type; } PyObject;
#define STATIC_OBJECT_HEAD { .references = 1 }
#define LOCK_FOR_SCOPE(object) ((void)0)
#endif

typedef struct { const char *name; void *function; int flags; const char *doc; } PyMethodDef;
typedef struct { int slot; void *value; } PyType_Slot, PyModuleDef_Slot;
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
enum { Py_mod_exec = 2, Py_mod_multiple_interpreters = 3, Py_mod_gil = 4 };
#define Py_MOD_PER_INTERPRETER_GIL_SUPPORTED ((void *)2)
#define Py_MOD_GIL_NOT_USED ((void *)1)

extern const unsigned long Py_Version;
extern PyObject _Py_NoneStruct, PyBaseObject_Type, PyUnicode_Type;
extern PyObject *PyExc_ImportError, *PyExc_TypeError, *PyExc_ValueError;
#define Py_None (&_Py_NoneStruct)

PyObject *Py_NewRef(PyObject *);
void Py_DecRef(PyObject *);
void Py_IncRef(PyObject *);
PyObject *PyBool_FromLong(long);
char *PyBytes_AsString(PyObject *);
PyObject *PyBytes_FromString(const char *);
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
void *PyModule_GetState(PyObject *);
PyObject *PyModuleDef_Init(PyModuleDef *);
PyObject *PyObject_CallMethod(PyObject *, const char *, const char *, ...);
void PyObject_Free(void *);
PyObject *PyObject_GetAttr(PyObject *, PyObject *);
PyObject *PyObject_GetAttrString(PyObject *, const char *);
int PyObject_IsTrue(PyObject *);
PyObject *_PyObject_New(PyObject *);
PyObject *PySys_GetObject(const char *);
unsigned long PyThread_get_thread_ident(void);
PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t);
Py_ssize_t PyTuple_Size(PyObject *);
PyObject *PyType_FromModuleAndSpec(PyObject *, PyType_Spec *, PyObject *);
int PyType_IsSubtype(PyObject *, PyObject *);
PyObject *PyUnicode_AsEncodedString(PyObject *, const char *, const char *);
const char *PyUnicode_AsUTF8AndSize(PyObject *, Py_ssize_t *);
int PyUnicode_CompareWithASCIIString(PyObject *, const char *);
PyObject *PyUnicode_InternFromString(const char *);

/* From the C library that Python has loaded. In each of them, a mutex of zeros is unlocked. */
typedef struct { long private[8]; } pthread_mutex_t;
int pthread_mutex_lock(pthread_mutex_t *);
int pthread_mutex_unlock(pthread_mutex_t *);

#pragma GCC visibility pop
