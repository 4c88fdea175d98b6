/*
 * A stand-in for libnvidia-ml.so.1. The file named by FAKE_NVML is its history, one event a line:
 *
 *   NANOSECONDS GPU WHAT VALUE
 *
 * WHAT is a PID (VALUE is its use in percent from then on), "count", "model", "mig", "reset", or
 * the name of a call (VALUE is its error from then on; -1 hangs it). A board draws 50 W, and 2 W
 * more for each percent of use. Its energy counter steps every 100 ms.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_EVENTS 256
#define STEP_NS 100000000LL
#define MIG_HANDLE 100
#define GPU(handle) ((int)(intptr_t)(handle) - 1)
#define BEGIN(call, gpu)                       \
	struct history history;                \
	int error = load(&history, gpu, call); \
	if (error)                             \
		return error

enum { OK, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NOT_FOUND = 6, TOO_SMALL };

struct event { long long ns; int gpu; char what[16]; int value; };
struct history { struct event events[MAX_EVENTS]; int count; long long now_ns; };
struct sample { unsigned pid; unsigned long long time_us; unsigned sm, memory, encoder, decoder; };
struct pci { char old_id[16]; unsigned domain, bus, device, model, subsystem; char id[32]; };

static long long clock_ns(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static const struct event *latest(const struct history *history, const char *what)
{
	for (int i = history->count - 1; i >= 0; i--)
		if (!strcmp(history->events[i].what, what))
			return &history->events[i];
	return NULL;
}

static int value_of(const struct history *history, const char *what)
{
	return latest(history, what) ? latest(history, what)->value : 0;
}

static int load(struct history *history, int gpu, const char *call)
{
	for (;; usleep(10000)) {
		FILE *file = fopen(getenv("FAKE_NVML"), "re");
		struct event event;

		history->count = 0;
		history->now_ns = clock_ns(CLOCK_MONOTONIC);
		while (history->count < MAX_EVENTS &&
		       fscanf(file, "%lld %d %15s %d", &event.ns, &event.gpu, event.what, &event.value) == 4)
			if (event.gpu == gpu && event.ns <= history->now_ns)
				history->events[history->count++] = event;
		fclose(file);
		int error = value_of(history, call) ?: value_of(history, "all");
		if (error >= 0)
			return error;
	}
}

/* The mean percentage of that process, or with 0 of all. */
static double use(const struct history *history, int pid, long long from_ns, long long until_ns)
{
	double sum = 0;

	for (int i = 0; i < history->count; i++) {
		const struct event *event = &history->events[i];
		long long begin_ns = event->ns > from_ns ? event->ns : from_ns, end_ns = until_ns;

		if (!atoi(event->what) || (pid && atoi(event->what) != pid))
			continue;
		for (int later = i + 1; later < history->count; later++)
			if (!strcmp(history->events[later].what, event->what) && history->events[later].ns < end_ns)
				end_ns = history->events[later].ns;
		if (end_ns > begin_ns)
			sum += (double)event->value * (end_ns - begin_ns);
	}
	return until_ns > from_ns ? sum / (until_ns - from_ns) : 0;
}

static unsigned use_now(const struct history *history)
{
	return use(history, 0, history->now_ns - 1, history->now_ns);
}

int nvmlInitWithFlags(unsigned flags)
{
	BEGIN("init", 0);
	return OK;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	BEGIN("init", 0);
	*count = value_of(&history, "count");
	return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle)
{
	BEGIN("handle", index);
	*handle = (void *)(intptr_t)(index + 1);
	return OK;
}

int nvmlDeviceGetUUID(void *handle, char *text, unsigned size)
{
	int gpu = GPU(handle) % MIG_HANDLE;

	snprintf(text, size, "%s-%c0ffee00-0000", GPU(handle) < MIG_HANDLE ? "GPU" : "MIG", 'a' + gpu);
	return OK;
}

int nvmlDeviceGetName(void *handle, char *text, unsigned size)
{
	snprintf(text, size, "%s", getenv("FAKE_NVML_NAME") ?: "Test Board");
	return OK;
}

int nvmlDeviceGetPciInfo_v3(void *handle, struct pci *pci)
{
	BEGIN("pci", GPU(handle));
	*pci = (struct pci){ .bus = GPU(handle) + 1, .model = value_of(&history, "model") };
	return OK;
}

int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending)
{
	BEGIN("migmode", GPU(handle));
	*current = *pending = value_of(&history, "mig");
	return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(void *handle, unsigned *count)
{
	*count = 7;
	return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(void *handle, unsigned index, void **instance)
{
	*instance = (char *)handle + MIG_HANDLE;
	return index ? NOT_FOUND : OK;
}

int nvmlDeviceGetTotalEnergyConsumption(void *handle, unsigned long long *millijoules)
{
	BEGIN("energy", GPU(handle));
	const struct event *reset = latest(&history, "reset");
	long long from_ns = reset ? reset->ns : 0, until_ns = history.now_ns / STEP_NS * STEP_NS;
	double watts = 50 + 2 * use(&history, 0, from_ns, until_ns);

	*millijoules = until_ns > from_ns ? watts * (until_ns - from_ns) / 1e6 : 0;
	return OK;
}

int nvmlDeviceGetPowerUsage(void *handle, unsigned *milliwatts)
{
	BEGIN("power", GPU(handle));
	*milliwatts = 50000 + 2000 * use_now(&history);
	return OK;
}

int nvmlDeviceGetUtilizationRates(void *handle, unsigned rates[2])
{
	BEGIN("rates", GPU(handle));
	rates[0] = use_now(&history);
	rates[1] = 0;
	return value_of(&history, "mig") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMemoryInfo(void *handle, unsigned long long total_free_used[3])
{
	BEGIN("memory", GPU(handle));
	total_free_used[0] = 16ULL << 30;
	total_free_used[2] = (use_now(&history) ? 3ULL : 1ULL) << 30;
	total_free_used[1] = total_free_used[0] - total_free_used[2];
	return OK;
}

#ifndef OLD_DRIVER
int nvmlDeviceGetTemperature(void *handle, int sensor, unsigned *celsius)
{
	BEGIN("heat", GPU(handle));
	*celsius = use_now(&history) ? 70 : 40;
	return sensor ? INVALID_ARGUMENT : OK;
}

int nvmlDeviceGetProcessUtilization(void *handle, struct sample *samples, unsigned *count, unsigned long long since_us)
{
	BEGIN("users", GPU(handle));
	long long unix_ns = clock_ns(CLOCK_REALTIME), age_ns = unix_ns - since_us * 1000;
	/* The driver's buffer reaches only so far back. */
	long long from_ns = history.now_ns - (age_ns < 2 * STEP_NS ? age_ns : 2 * STEP_NS);
	unsigned found = 0;

	if (value_of(&history, "mig"))
		return NOT_SUPPORTED;
	for (int i = 0; i < history.count; i++) {
		const struct event *event = &history.events[i];
		unsigned pid = atoi(event->what), percent = use(&history, pid, from_ns, history.now_ns) + 0.5;

		if (!pid || !percent || event != latest(&history, event->what))
			continue;
		if (samples && found < *count)
			samples[found] = (struct sample){ pid, unix_ns / 1000, percent };
		found++;
	}
	int fits = samples && found <= *count;

	*count = found;
	return !found ? NOT_FOUND : fits ? OK : TOO_SMALL;
}
#endif
