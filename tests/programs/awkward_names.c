/* Names that are hard to reach: on pages never touched, and behind each kind of operand. */
#include <sys/sdt.h>
#include <unistd.h>

/* Each is far enough from the rest that the kernel's fault-around does not bring it in. */
#define GAP (1 << 20)
static const struct {
	char before[4 * GAP], untouched[16], between[4 * GAP - 16 - 4], straddling[16], after[4 * GAP];
} __attribute__((aligned(4096))) names = { { 1 }, "untouched", { 1 }, "straddling", { 1 } };

const char *global = "global";
const char *table[] = { "first", "indexed" };
struct holder { long padding; const char *name; } holder = { 0, "member" };

__attribute__((noipa)) static void mark_indirectly(struct holder *from, const char **list, long index)
{
	DTRACE_PROBE1(jtrace, phase, from->name);
	DTRACE_PROBE1(jtrace, phase, list[index]);
}

int main(int argc, char **argv)
{
	const char *volatile on_stack = "stack";

	DTRACE_PROBE1(jtrace, phase, &names.untouched[0]);
	DTRACE_PROBE1(jtrace, phase, &names.straddling[0]);
	DTRACE_PROBE1(jtrace, phase, global);
	DTRACE_PROBE1(jtrace, phase, on_stack);
	mark_indirectly(&holder, table, 1);
	if (argc > 1)
		usleep(300000);
	return 0;
}
