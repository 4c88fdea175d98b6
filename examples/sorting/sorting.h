#pragma once

#include <stddef.h>
#include <stdint.h>

/* `scratch` has room for `count` numbers. */
void merge_sort(uint32_t *numbers, uint32_t *scratch, size_t count);
void heap_sort(uint32_t *numbers, size_t count);

void fill_randomly(uint32_t *numbers, size_t count, uint32_t seed);
int is_sorted(const uint32_t *numbers, size_t count);
