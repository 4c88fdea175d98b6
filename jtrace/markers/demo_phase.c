/* The marker of the demo program: a standard SDT note, as <sys/sdt.h> would write it. */

__attribute__((visibility("default"))) void mark_phase(const char *name)
{
	asm volatile("1: nop\n"
		     ".pushsection .note.stapsdt, \"\", %%note\n"
		     ".balign 4\n"
		     ".4byte 8, 3f - 2f, 3\n"
		     ".asciz \"stapsdt\"\n"
		     "2: .8byte 1b, 0, 0\n"
		     ".asciz \"jtrace\", \"phase\", \"8@%0\"\n"
		     "3: .balign 4\n"
		     ".popsection\n"
		     :
		     : "r"(name)
		     : "memory");
}

/* What a compiler's start-up files would do. It lets hold.c see this library being loaded. */
extern void __gmon_start__(void) __attribute__((weak, visibility("default")));

__attribute__((constructor)) static void announce_load(void)
{
	if (__gmon_start__) {
		__gmon_start__();
		asm volatile(""); /* not a tail call: the hook looks at its caller */
	}
}
