/*
 * cc -O2 -I"$(jtrace include-dir)" markers.c -o markers
 * sudo jtrace run -- ./markers
 */
#include <jtrace.h>
#include <stdlib.h>
#include <string.h>

#define COUNT 200000

static int numbers[COUNT], sorted[COUNT];

static int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

int main(void)
{
	JTRACE_PHASE("generate");
	JTRACE_ZONE_BEGIN("fill");
	for (int i = 0; i < COUNT; i++)
		numbers[i] = rand();
	JTRACE_ZONE_END();

	JTRACE_PHASE("sort");
	for (int pass = 0; pass < 8; pass++) {
		JTRACE_ZONE("pass");
		memcpy(sorted, numbers, sizeof(numbers));
		JTRACE_ZONE_BYTES("sort", sizeof(sorted));
		qsort(sorted, COUNT, sizeof(*sorted), compare);
	}
	return 0;
}
