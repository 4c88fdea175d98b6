/* Reading an edge of a timeline while others write. */
#pragma once

#include "helpers.h"

/* BPF has no memory barriers, so an edge carries the proof that it is whole and current. */
INLINE u64 edge_seal(const struct edge *edge, u64 number)
{
	return edge->time_ns + edge->phase + 3 * edge->occurrence_ns + number + 1;
}

INLINE int read_edge(struct timeline *timeline, u64 number, struct edge *edge)
{
	u64 slot = number % TIMELINE_EDGES;

	KEEP(slot);
	*edge = timeline->edges[slot % TIMELINE_EDGES];
	return edge->seal == edge_seal(edge, number);
}
