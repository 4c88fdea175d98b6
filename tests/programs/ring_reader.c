/*
 * Has a thread of io_uring's read /dev/zero, once in each phase that is named, and prints the process's
 * CPU time at each marker. That thread is a worker, or with "poll" as the first argument, the ring's poller.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static char buffer[8 << 20];

static double process_cpu_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static void *map_ring(int ring, size_t size, off_t offset)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring, offset);
}

int main(int argc, char **argv)
{
	int polls = !strcmp(argv[1], "poll"), zeros = open("/dev/zero", O_RDONLY);
	struct io_uring_params setup = { .flags = polls ? IORING_SETUP_SQPOLL : 0, .sq_thread_idle = 1 };
	int ring = syscall(SYS_io_uring_setup, 1, &setup);

	if (ring < 0)
		err(1, "io_uring_setup");
	char *queues = map_ring(ring, setup.sq_off.array + sizeof(unsigned), IORING_OFF_SQ_RING);
	struct io_uring_sqe *request = map_ring(ring, sizeof(*request), IORING_OFF_SQES);
	_Atomic unsigned *submitted = (void *)(queues + setup.sq_off.tail), *taken = (void *)(queues + setup.cq_off.head);

	for (char **name = argv + 2; *name; name++) {
		double start_s = process_cpu_s();

		printf("%f\n", start_s);
		DTRACE_PROBE1(jtrace, phase, *name);
		while (name[1] && process_cpu_s() < start_s + 0.2) {
			*request = (struct io_uring_sqe){ .opcode = IORING_OP_READ, .flags = polls ? 0 : IOSQE_ASYNC,
							  .fd = zeros, .addr = (long)buffer, .len = sizeof(buffer) };
			++*submitted;
			syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_SQ_WAKEUP, NULL, 0);
			++*taken;
		}
		usleep(20000); /* the poller falls asleep, so the clock is exact */
	}
	return 0;
}
