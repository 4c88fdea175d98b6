#include "sorting.h"

#include <string.h>

void merge_sort(uint32_t *numbers, uint32_t *scratch, size_t count)
{
	size_t half = count / 2, left = 0, right = half;

	if (!half)
		return;
	merge_sort(numbers, scratch, half);
	merge_sort(numbers + half, scratch, count - half);
	for (size_t i = 0; i < count; i++) {
		int takes_left = right == count || (left < half && numbers[left] <= numbers[right]);

		scratch[i] = takes_left ? numbers[left++] : numbers[right++];
	}
	memcpy(numbers, scratch, count * sizeof(*numbers));
}

static void swap(uint32_t *first, uint32_t *second)
{
	uint32_t kept = *first;

	*first = *second;
	*second = kept;
}

static void sift_down(uint32_t *heap, size_t parent, size_t count)
{
	for (size_t child; (child = 2 * parent + 1) < count; parent = child) {
		child += child + 1 < count && heap[child + 1] > heap[child];
		if (heap[parent] >= heap[child])
			return;
		swap(&heap[parent], &heap[child]);
	}
}

void heap_sort(uint32_t *numbers, size_t count)
{
	for (size_t parent = count / 2; parent--;)
		sift_down(numbers, parent, count);
	while (count-- > 1) {
		swap(&numbers[0], &numbers[count]);
		sift_down(numbers, 0, count);
	}
}

void fill_randomly(uint32_t *numbers, size_t count, uint32_t seed)
{
	for (size_t i = 0; i < count; i++)
		numbers[i] = seed = seed * 1664525 + 1013904223;
}

int is_sorted(const uint32_t *numbers, size_t count)
{
	for (size_t i = 1; i < count; i++)
		if (numbers[i - 1] > numbers[i])
			return 0;
	return 1;
}
