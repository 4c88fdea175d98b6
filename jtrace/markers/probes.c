/*
 * The extension behind jtrace.phase and jtrace.zone. It holds the probes, and the paths that must
 * be quick: an untraced zone, and a traced one in a plain function. The rest is in zones.py.
 *
 * Several interpreters may load it, and threads may run it at the same time. So Python objects are
 * kept in the module's state, and only what the tracer sees of the whole process is static.
 */
#define JTRACE_ZONE_SEMAPHORE_ "zone_semaphore"
#include "include/jtrace.h"
#include "kinds.h"
#include "python_abi.h"

#define SITE_SLOTS 1024
#define MAX_STRAYS 256
#define FIRE(probe, kind, value)                                                                  \
	do {                                                                                      \
		jtrace_pass_gate_();                                                              \
		asm volatile(JTRACE_PROBE_(probe, "0", JTRACE_ONE_) : : "r"(value) : "memory"); \
		jtrace_tell_(kind, NULL, NULL, value, 0);                                         \
	} while (0)
/* A new child's semaphores mean nothing until it has its probes. */
#define IS_RAISED(semaphore) (jtrace_pass_gate_(), semaphore)
#define IS_HEARD(state) ((state)->has_listeners || jtrace_current_phase_.listener)

/*
 * The kernel raises this while a tracer wants zones. It needs a page of the file to itself: if an
 * earlier segment mapped that page too, the kernel would raise that copy.
 */
__attribute__((section(".probes"), used, aligned(65536))) volatile unsigned short zone_semaphore;
/* And this while one follows phases. */
__attribute__((section(".probes"), used, aligned(65536))) volatile unsigned short phase_semaphore;

enum ending { CLOSED, CANCELLED, DROPPED };

struct zone {
	PyObject head;
	struct state *state; /* the zone's type keeps it alive */
	PyObject *name;
	PyObject *site; /* null for the place that opens it */
	unsigned long bytes;
	unsigned long token; /* 0 unless a tracer saw it begin */
	unsigned long thread;
	int entries; /* `with` blocks that it is in */
	char is_open;
	char is_followed; /* a generator or a task owns it */
};

/* A place in the code that opens zones. */
struct site {
	PyObject *code, *text;
	long offset;
	int may_suspend;
};

/* The module's state: one for each interpreter. */
struct state {
	PyObject *zone_type, *hooks, *f_lasti, *followed_frames;
	struct zone *spare_zone; /* the last that was freed, which saves an allocation */
	_Atomic int has_listeners;
	struct site sites[SITE_SLOTS]; /* a cache, under the lock of zone_type */
};

/* Guards the strays and the current phase's name. Python is never called under it, so no fork finds it held. */
static pthread_mutex_t process_lock;
/* Only a zone's own thread can end it, so one that another thread closed waits here. */
static struct stray { unsigned long thread, token, bytes; } strays[MAX_STRAYS];
static _Atomic int stray_count;
static unsigned long last_token;

static unsigned long read_timestamp_counter(void)
{
#ifdef __x86_64__
	__builtin_ia32_lfence();
	return __builtin_ia32_rdtsc();
#else
	unsigned long ticks;

	asm volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
#endif
}

/* Takes the result of a call. Returns whether it succeeded. */
static int drop(PyObject *result)
{
	Py_DecRef(result);
	return result != NULL;
}

static PyObject *none_if(int succeeded)
{
	return succeeded ? Py_NewRef(Py_None) : NULL;
}

/* An interpreter that ends first removes sys.meta_path, and then empties its modules, the hooks too. */
static int has_hooks(void)
{
	PyObject *finders = PySys_GetObject("meta_path");

	return finders && finders != Py_None;
}

static struct site *slot_for(struct state *state, const struct site *site)
{
	return &state->sites[(((unsigned long)site->code >> 4) * 31 + site->offset) % SITE_SLOTS];
}

static int read_cached_site(struct state *state, struct site *site)
{
	LOCK_FOR_SCOPE(state->zone_type);
	struct site *slot = slot_for(state, site);

	if (slot->code != site->code || slot->offset != site->offset)
		return 0;
	site->text = Py_NewRef(slot->text);
	site->may_suspend = slot->may_suspend;
	return 1;
}

static void release_site(struct site site)
{
	Py_DecRef(site.text);
	Py_DecRef(site.code);
}

static void cache_site(struct state *state, const struct site *site)
{
	LOCK_FOR_SCOPE(state->zone_type);
	struct site *slot = slot_for(state, site), evicted = *slot;

	*slot = *site;
	Py_IncRef(site->code);
	Py_IncRef(site->text);
	release_site(evicted);
}

/* Fills in the site, which the caller releases. Returns whether it succeeded. */
static int find_site(struct state *state, PyObject *frame, struct site *site)
{
	PyObject *number = PyObject_GetAttr(frame, state->f_lasti);

	if (!number)
		return 0;
	site->offset = PyLong_AsLong(number);
	site->code = PyFrame_GetCode(frame);
	Py_DecRef(number);
	if (read_cached_site(state, site) || !has_hooks())
		return 1;
	PyObject *facts = PyObject_CallMethod(state->hooks, "describe_site", "O", frame);
	if (!facts)
		return 0;
	site->text = Py_NewRef(PyTuple_GetItem(facts, 0));
	site->may_suspend = PyObject_IsTrue(PyTuple_GetItem(facts, 1));
	Py_DecRef(facts);
	cache_site(state, site);
	return 1;
}

static void add_stray(struct stray stray)
{
	pthread_mutex_lock(&process_lock);
	if (stray_count < MAX_STRAYS)
		strays[stray_count++] = stray;
	pthread_mutex_unlock(&process_lock);
}

static void end_strays(unsigned long thread)
{
	if (!stray_count)
		return;
	pthread_mutex_lock(&process_lock);
	for (int i = stray_count - 1; i >= 0; i--) {
		if (strays[i].thread == thread) {
			jtrace_end_token_(strays[i].token, strays[i].bytes);
			strays[i] = strays[--stray_count];
		}
	}
	pthread_mutex_unlock(&process_lock);
}

static int fire_begin(struct zone *zone, PyObject *site_text)
{
	PyObject *escaped = NULL;
	const char *name = PyUnicode_AsUTF8AndSize(zone->name, NULL);

	if (!name) { /* it has lone surrogates */
		PyErr_Clear();
		escaped = PyUnicode_AsEncodedString(zone->name, "utf-8", "backslashreplace");
		if (!escaped)
			return 0;
		name = PyBytes_AsString(escaped);
	}
	zone->token = __atomic_add_fetch(&last_token, 2, __ATOMIC_RELAXED);
	zone->thread = PyThread_get_thread_ident();
	end_strays(zone->thread);
	jtrace_begin_(name, 0, site_text ? PyBytes_AsString(site_text) : NULL, zone->token);
	Py_DecRef(escaped);
	return 1;
}

static int begin_traced(struct zone *zone)
{
	struct state *state = zone->state;
	PyObject *frame = PyEval_GetFrame();
	struct site site = {};
	int has_begun = (!frame || find_site(state, frame, &site)) && fire_begin(zone, zone->site ?: site.text);

	release_site(site);
	if (!has_begun)
		return 0;
	if (!(state->has_listeners || site.may_suspend) || !has_hooks())
		return 1;
	if (state->has_listeners && !drop(PyObject_CallMethod(state->hooks, "began", "kO", zone->token, zone->name)))
		return 0;
	if (!site.may_suspend)
		return 1;
	PyObject *is_followed = PyObject_CallMethod(state->hooks, "follow", "kO", zone->token, frame);
	zone->is_followed = !is_followed || PyObject_IsTrue(is_followed);
	return drop(is_followed);
}

static int open_zone(struct zone *zone)
{
	zone->is_open = 1;
	return !(IS_RAISED(zone_semaphore) || IS_HEARD(zone->state)) || begin_traced(zone);
}

static int close_zone(struct zone *zone, enum ending ending)
{
	unsigned long token = zone->token;
	int is_followed = zone->is_followed;

	zone->token = zone->is_open = zone->is_followed = 0;
	if (!token)
		return 1;
	unsigned long thread = PyThread_get_thread_ident();

	end_strays(thread);
	if (ending == CANCELLED)
		FIRE("zone_cancel", ZONE_CANCEL, token);
	else if (ending == DROPPED)
		FIRE("zone_drop", ZONE_DROP, token);
	else
		jtrace_end_token_(token, zone->bytes);
	if (thread != zone->thread && !is_followed)
		add_stray((struct stray){ zone->thread, token, zone->bytes });
	if (!(is_followed || zone->state->has_listeners) || !has_hooks())
		return 1;
	return drop(PyObject_CallMethod(zone->state->hooks, "ended", "k", token));
}

static int read_bytes(PyObject *number, unsigned long *bytes)
{
	long value = number == Py_None ? 0 : PyLong_AsLong(number);

	if (value < 0 && !PyErr_Occurred())
		PyErr_Format(PyExc_ValueError, "bytes must be 0 or more, not %ld", value);
	if (value >= 0)
		*bytes = value;
	return value >= 0;
}

static struct zone *allocate_zone(struct state *state)
{
#ifndef Py_GIL_DISABLED
	struct zone *spare = state->spare_zone;

	if (spare) {
		state->spare_zone = NULL;
		spare->head.references = 1;
		return spare;
	}
#endif
	return (struct zone *)_PyObject_New(state->zone_type);
}

static void deallocate_zone(struct zone *zone)
{
	PyObject *type = zone->head.type;

	PyObject_Free(zone);
	Py_DecRef(type);
}

static PyObject *new_zone(struct state *state, PyObject *name, PyObject *bytes_or_null, PyObject *site)
{
	unsigned long bytes = 0;

	if (name->type != &PyUnicode_Type && !PyType_IsSubtype(name->type, &PyUnicode_Type))
		return PyErr_Format(PyExc_TypeError, "a zone needs a name, as in zone(\"parse\"), not %R", name);
	if (bytes_or_null && !read_bytes(bytes_or_null, &bytes))
		return NULL;
	struct zone *zone = allocate_zone(state);
	if (!zone)
		return NULL;
	zone->state = state;
	zone->name = Py_NewRef(name);
	zone->site = site ? Py_NewRef(site) : NULL;
	zone->bytes = bytes;
	zone->token = zone->entries = zone->is_followed = 0;
	if (open_zone(zone))
		return &zone->head;
	Py_DecRef(&zone->head);
	return NULL;
}

static int is_only_keyword(PyObject *keywords, const char *keyword)
{
	return PyTuple_Size(keywords) == 1 && !PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, 0), keyword);
}

static PyObject *zone(PyObject *module, PyObject **arguments, Py_ssize_t count, PyObject *keywords)
{
	if (count != 1 || (keywords && !is_only_keyword(keywords, "bytes")))
		return PyErr_Format(PyExc_TypeError, "the forms are zone(name) and zone(name, bytes=N)");
	return new_zone(PyModule_GetState(module), arguments[0], keywords ? arguments[1] : NULL, NULL);
}

static PyObject *zone_at(PyObject *module, PyObject **arguments, Py_ssize_t count)
{
	return new_zone(PyModule_GetState(module), arguments[0], arguments[1], arguments[2]);
}

static PyObject *zone_enter(struct zone *zone, PyObject *nothing)
{
	LOCK_FOR_SCOPE(&zone->head);
	if (!zone->is_open && !open_zone(zone))
		return NULL;
	zone->entries++;
	return Py_NewRef(&zone->head);
}

static PyObject *zone_exit(struct zone *zone, PyObject **arguments, Py_ssize_t count)
{
	LOCK_FOR_SCOPE(&zone->head);
	return none_if((zone->entries && --zone->entries) || close_zone(zone, CLOSED));
}

static PyObject *zone_close(struct zone *zone, PyObject **arguments, Py_ssize_t count, PyObject *keywords)
{
	LOCK_FOR_SCOPE(&zone->head);
	if (count || (keywords && !is_only_keyword(keywords, "bytes")))
		return PyErr_Format(PyExc_TypeError, "the forms are close() and close(bytes=N)");
	return none_if((!keywords || read_bytes(arguments[0], &zone->bytes)) && close_zone(zone, CLOSED));
}

/* zone() could not know that it was making a decorator, so the span that it began is taken back. */
static PyObject *zone_decorate(struct zone *zone, PyObject *arguments, PyObject *keywords)
{
	LOCK_FOR_SCOPE(&zone->head);
	if (!close_zone(zone, CANCELLED))
		return NULL;
	if (keywords || PyTuple_Size(arguments) != 1)
		return PyErr_Format(PyExc_TypeError, "a zone decorates one function");
	return PyObject_CallMethod(zone->state->hooks, "decorate", "OOk", PyTuple_GetItem(arguments, 0), zone->name,
				   zone->bytes);
}

static void zone_free(struct zone *zone)
{
	if (zone->token) {
		PyObject *kind, *error, *traceback;

		PyErr_Fetch(&kind, &error, &traceback);
		if (!close_zone(zone, DROPPED))
			PyErr_WriteUnraisable(zone->name);
		PyErr_Restore(kind, error, traceback);
	}
	Py_DecRef(zone->name);
	if (zone->site)
		Py_DecRef(zone->site);
#ifndef Py_GIL_DISABLED
	if (!zone->state->spare_zone) {
		zone->state->spare_zone = zone;
		return;
	}
#endif
	deallocate_zone(zone);
}

static PyObject *mark_phase(PyObject *module, PyObject *name)
{
	const char *text = name == Py_None ? NULL : PyBytes_AsString(name);

	if (!text && name != Py_None)
		return NULL;
	pthread_mutex_lock(&process_lock);
	if (text) {
		jtrace_phase_(text, 0);
	} else {
		jtrace_pass_gate_();
		jtrace_current_phase_.name = NULL;
		asm volatile(JTRACE_PROBE_("phase_reset", "phase_semaphore", "") : : : "memory");
		jtrace_tell_(PHASE_RESET, NULL, NULL, 0, 0);
	}
	pthread_mutex_unlock(&process_lock);
	return none_if(1);
}

/* The start of the last name that any interpreter gave to mark_phase. */
static PyObject *current_phase(PyObject *module, PyObject *nothing)
{
	char copy[sizeof(jtrace_current_phase_.copy)];

	pthread_mutex_lock(&process_lock);
	/* Any other name is a literal of C code, which may have been unloaded. */
	int is_kept = jtrace_current_phase_.name == jtrace_current_phase_.copy;
	for (unsigned i = 0; i < sizeof(copy); i++)
		copy[i] = jtrace_current_phase_.copy[i];
	pthread_mutex_unlock(&process_lock);
	return is_kept ? PyBytes_FromString(copy) : none_if(1);
}

#define FIRING_FUNCTION(probe, kind)                               \
	static PyObject *probe(PyObject *module, PyObject *number) \
	{                                                          \
		long value = PyLong_AsLong(number);                \
                                                                   \
		FIRE(#probe, kind, value);                         \
		return none_if(!PyErr_Occurred());                 \
	}
FIRING_FUNCTION(zone_suspend, ZONE_SUSPEND)
FIRING_FUNCTION(zone_resume, ZONE_RESUME)
FIRING_FUNCTION(notice, NOTICE)

/* For sys.setprofile. It runs at every call, and so leaves C only for a followed frame. */
static PyObject *profile_hook(PyObject *module, PyObject **arguments, Py_ssize_t count)
{
	struct state *state = PyModule_GetState(module);
	PyObject *frame_id = PyLong_FromUnsignedLong((unsigned long)arguments[0]);

	if (!frame_id)
		return NULL;
	int is_followed = PyDict_GetItem(state->followed_frames, frame_id) != NULL;
	Py_DecRef(frame_id);
	if (!is_followed)
		return none_if(1);
	return PyObject_CallMethod(state->hooks, "on_profile_event", "OO", arguments[0], arguments[1]);
}

static PyObject *set_hooks(PyObject *module, PyObject *object)
{
	struct state *state = PyModule_GetState(module);
	PyObject *earlier = state->hooks;

	state->hooks = Py_NewRef(object);
	Py_DecRef(earlier);
	return none_if(1);
}

static PyObject *set_listening(PyObject *module, PyObject *is_listening)
{
	struct state *state = PyModule_GetState(module);

	state->has_listeners = PyObject_IsTrue(is_listening);
	return none_if(1);
}

static PyObject *is_traced(PyObject *module, PyObject *nothing)
{
	struct state *state = PyModule_GetState(module);

	return PyBool_FromLong(IS_RAISED(zone_semaphore) || IS_HEARD(state));
}

static PyObject *are_phases_traced(PyObject *module, PyObject *nothing)
{
	struct state *state = PyModule_GetState(module);

	return PyBool_FromLong(IS_RAISED(phase_semaphore) || IS_HEARD(state));
}

static PyObject *before_fork(PyObject *module, PyObject *nothing)
{
	jtrace_before_fork_();
	return none_if(1);
}

static PyObject *after_fork_in_parent(PyObject *module, PyObject *nothing)
{
	jtrace_after_fork_in_parent_();
	return none_if(1);
}

static PyObject *after_fork(PyObject *module, PyObject *nothing)
{
	jtrace_after_fork_();
	stray_count = 0;
	return none_if(1);
}

static PyObject *timestamp_counter(PyObject *module, PyObject *nothing)
{
	return PyLong_FromUnsignedLong(read_timestamp_counter());
}

static PyMethodDef zone_methods[] = {
	{ "__enter__", zone_enter, METH_NOARGS },
	{ "__exit__", zone_exit, METH_FASTCALL },
	{ "close", zone_close, METH_FASTCALL | METH_KEYWORDS,
	  "close($self, /, *, bytes=None)\n--\n\nEnds the zone. `bytes` replaces the amount given at its start." },
	{},
};
static PyType_Slot zone_slots[] = {
	{ Py_tp_methods, zone_methods }, { Py_tp_call, zone_decorate }, { Py_tp_dealloc, zone_free }, {},
};
static PyType_Spec zone_spec = {
	"jtrace.markers.probes.Zone", sizeof(struct zone), 0,
	Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, zone_slots,
};
static PyMethodDef functions[] = {
	{ "zone", zone, METH_FASTCALL | METH_KEYWORDS,
	  "zone(name, /, *, bytes=None)\n--\n\n"
	  "Begins a zone: a nested span of this thread, generator or asyncio task.\n\n"
	  "Use it in `with`, as a decorator, or keep it and call `close()`. `bytes` is the\n"
	  "amount of data that it handles, for its throughput." },
	{ "zone_at", zone_at, METH_FASTCALL },
	{ "zone_suspend", zone_suspend, METH_O },
	{ "zone_resume", zone_resume, METH_O },
	{ "mark_phase", mark_phase, METH_O },
	{ "current_phase", current_phase, METH_NOARGS },
	{ "notice", notice, METH_O },
	{ "profile_hook", profile_hook, METH_FASTCALL },
	{ "set_hooks", set_hooks, METH_O },
	{ "set_listening", set_listening, METH_O },
	{ "is_traced", is_traced, METH_NOARGS },
	{ "are_phases_traced", are_phases_traced, METH_NOARGS },
	{ "before_fork", before_fork, METH_NOARGS },
	{ "after_fork_in_parent", after_fork_in_parent, METH_NOARGS },
	{ "after_fork", after_fork, METH_NOARGS },
	{ "timestamp_counter", timestamp_counter, METH_NOARGS },
	{},
};

static int fill_module(PyObject *module)
{
	struct state *state = PyModule_GetState(module);

	if ((state->zone_type = PyType_FromModuleAndSpec(module, &zone_spec, NULL)) &&
	    (state->followed_frames = PyDict_New()) && (state->f_lasti = PyUnicode_InternFromString("f_lasti")) &&
	    !PyModule_AddObjectRef(module, "Zone", state->zone_type))
		return PyModule_AddObjectRef(module, "followed_frames", state->followed_frames);
	return -1;
}

static int traverse_module(PyObject *module, int (*visit)(PyObject *, void *), void *argument)
{
	struct state *state = PyModule_GetState(module);
	PyObject *spare_type = state->spare_zone ? state->spare_zone->head.type : NULL;
	PyObject *owned[] = { state->zone_type, state->hooks, state->followed_frames, spare_type };
	int result = 0;

	for (unsigned i = 0; i < sizeof(owned) / sizeof(*owned) && !result; i++)
		result = owned[i] ? visit(owned[i], argument) : 0;
	return result;
}

/* The collector breaks the module's cycles at its type and its dictionary, so the state stays whole until now. */
static void free_module(PyObject *module)
{
	struct state *state = PyModule_GetState(module);

	for (int i = 0; i < SITE_SLOTS; i++)
		release_site(state->sites[i]);
	if (state->spare_zone)
		deallocate_zone(state->spare_zone);
	Py_DecRef(state->zone_type);
	Py_DecRef(state->hooks);
	Py_DecRef(state->f_lasti);
	Py_DecRef(state->followed_frames);
}

/* Newest first: Python refuses a slot that it does not know. */
static PyModuleDef_Slot module_slots[] = {
	{ Py_mod_gil, Py_MOD_GIL_NOT_USED }, /* from 3.13 */
	{ Py_mod_multiple_interpreters, Py_MOD_PER_INTERPRETER_GIL_SUPPORTED }, /* from 3.12 */
	{ Py_mod_exec, fill_module },
	{},
};
static PyModuleDef definition = {
	STATIC_OBJECT_HEAD, .name = "jtrace.markers.probes", .state_size = sizeof(struct state),
	.methods = functions, .traverse = traverse_module, .free = free_module,
};

/* A free-threaded Python also loads files that were built for the stable ABI, whose objects are smaller. */
static int check_object_layout(void)
{
	PyObject *size = PyObject_GetAttrString(&PyBaseObject_Type, "__basicsize__");
	int is_right = size && PyLong_AsLong(size) == sizeof(PyObject);

	if (size && !is_right)
		PyErr_Format(PyExc_ImportError, "this jtrace was built for another kind of Python: "
						"install it from source with this Python's pip");
	Py_DecRef(size);
	return is_right;
}

extern void __gmon_start__(void) __attribute__((weak, visibility("default")));

__attribute__((visibility("default"))) PyObject *PyInit_probes(void)
{
	if (!check_object_layout())
		return NULL;
	/* A compiler's start-up files would call this. It is how preload.c sees a library being loaded. */
	if (__gmon_start__)
		__gmon_start__();
	/* After an exec, the tracer may still hold the last program's tokens. Odd ones may end in any order. */
	unsigned long unset = 0;
	unsigned long first = read_timestamp_counter() >> 2 | 1;
	__atomic_compare_exchange_n(&last_token, &unset, first, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);

	definition.slots = &module_slots[Py_Version >= 0x030d0000 ? 0 : Py_Version >= 0x030c0000 ? 1 : 2];
	return PyModuleDef_Init(&definition);
}
