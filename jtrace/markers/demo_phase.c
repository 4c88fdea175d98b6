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
