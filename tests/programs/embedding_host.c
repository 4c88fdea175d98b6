/* Embeds Python as an application server does, and runs each argument in a new lifetime of it. */
#include <Python.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		PyConfig config;

		PyConfig_InitPythonConfig(&config);
		PyConfig_SetBytesString(&config, &config.executable, argv[0]);
		Py_InitializeFromConfig(&config);
		PyConfig_Clear(&config);
		if (PyRun_SimpleString(argv[i]) || Py_FinalizeEx())
			return 1;
	}
	return 0;
}
