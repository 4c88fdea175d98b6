/* Both sorts agree, for every length up to a thousand. */
#include <stdio.h>
#include <string.h>

#include "sorting.h"

enum { LONGEST = 1000 };

int main(void)
{
	uint32_t merged[LONGEST], heaped[LONGEST], scratch[LONGEST];

	for (size_t count = 0; count <= LONGEST; count++) {
		fill_randomly(merged, count, count);
		fill_randomly(heaped, count, count);
		merge_sort(merged, scratch, count);
		heap_sort(heaped, count);
		if (!is_sorted(merged, count) || memcmp(merged, heaped, count * sizeof(*merged))) {
			printf("wrong for %zu numbers\n", count);
			return 1;
		}
	}
	return 0;
}
