/* An embedding program that runs each of its arguments in a newly initialised interpreter. */
#include <Python.h>

int main(int argc, char** argv) {
  /* Like an extension's static state, this is made in one run and replaced in the next. */
  void* survivor = NULL;
  for (int i = 2; i < argc; ++i) {
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    PyConfig_SetBytesString(&config, &config.program_name, argv[1]);
    const PyStatus status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    if (PyStatus_Exception(status)) Py_ExitStatusException(status);
    PyMem_RawFree(survivor);
    if (PyRun_SimpleString(argv[i]) != 0) return 1;
    survivor = PyMem_RawMalloc(100);
    if (Py_FinalizeEx() != 0) return 1;
  }
  return 0;
}
