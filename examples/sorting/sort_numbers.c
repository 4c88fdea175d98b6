/* sort_numbers [COUNT]: sorts that many random numbers, in both ways. */
#include <stdio.h>
#include <stdlib.h>

#include "sorting.h"

int main(int argc, char **argv)
{
	size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : 500000;
	uint32_t *numbers = calloc(count, 2 * sizeof(*numbers));

	if (!count || !numbers) {
		fprintf(stderr, "usage: sort_numbers [COUNT]\n");
		return 2;
	}
	fill_randomly(numbers, count, 1);
	merge_sort(numbers, numbers + count, count);
	printf("median by merge sort: %u\n", numbers[count / 2]);

	fill_randomly(numbers, count, 1);
	heap_sort(numbers, count);
	printf("median by heap sort: %u\n", numbers[count / 2]);
	free(numbers);
	return 0;
}
