// epochalloc._native: the C interface of libepochalloc.so.1, for the package. _native.pyi has
// types.
#include <Python.h>
#include <epochalloc/epochalloc.h>
#include <epochalloc/python.h>
#include <epochalloc/torch.h>

#include <cstdlib>
#include <cstring>

#include "alloc/base/relaxed.h"
#include "alloc/format/snapshot.h"
#include "alloc/process/private_api.h"
#include "python_hook/extension/epoch.h"
#include "python_hook/pacer/pacer.h"
#include "python_hook/sharing/share.h"

namespace epochalloc::extension {
namespace {

// Indexed by epochalloc_domain.
constexpr const char* kDomainNames[] = {"malloc", "python", "torch"};

template <typename Work>
auto without_gil(Work work) {
  PyThreadState* thread = PyEval_SaveThread();
  const auto result = work();
  PyEval_RestoreThread(thread);
  return result;
}

PyObject* read_stats(PyObject* /*module*/, PyObject* /*unused*/) {
  epochalloc_stats stats{};
  stats.size = sizeof stats;
  without_gil([&] { return epochalloc_get_stats(&stats); });
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&stats), sizeof stats);
}

PyObject* take_snapshot(PyObject* /*module*/, PyObject* /*unused*/) {
  PyObject* slot = PyBytes_FromStringAndSize(nullptr, sizeof(records::Slot));
  if (slot != nullptr) {
    epochalloc_private_take_snapshot(std::memset(PyBytes_AsString(slot), 0, sizeof(records::Slot)));
  }
  return slot;
}

PyObject* add_package(PyObject* /*module*/, PyObject* path) {
  const char* text = PyBytes_AsString(path);
  if (text != nullptr) epochalloc_private_add_package(text);
  return text != nullptr ? Py_BuildValue("") : nullptr;
}

PyObject* footprint_of(PyObject* /*module*/, PyObject* arguments) {
  int pid = 0;
  if (PyArg_ParseTuple(arguments, "i", &pid) == 0) return nullptr;
  const auto found = without_gil([&] { return epochalloc_private_footprint_of(pid); });
  return Py_BuildValue("KK", found.private_bytes, found.proportional_bytes);
}

PyObject* walk(PyObject* /*module*/, PyObject* /*unused*/) {
  without_gil([] {
    epochalloc_private_walk();
    return 0;
  });
  return Py_BuildValue("");
}

PyObject* purge(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyLong_FromSize_t(without_gil(epochalloc_purge));
}

PyObject* domain_of(PyObject* /*module*/, PyObject* address) {
  const void* block = PyLong_AsVoidPtr(address);
  if (PyErr_Occurred() != nullptr) return nullptr;
  const epochalloc_domain domain = epochalloc_domain_of(block);
  return Py_BuildValue("z", domain == EPOCHALLOC_DOMAIN_FOREIGN ? nullptr : kDomainNames[domain]);
}

PyObject* enabled(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(epochalloc_enabled());
}

PyObject* serves_malloc(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(epochalloc_serves_malloc());
}

PyObject* settings_faults(PyObject* /*module*/, PyObject* /*unused*/) {
  char text[4096] = "";
  epochalloc_check_settings(text, sizeof text);
  return PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "backslashreplace");
}

// The functions below return None if the hook is active, and otherwise the reason.
template <int (*Function)(epochalloc_python_hook, const char**)>
PyObject* ask_python_hook(PyObject* /*module*/, PyObject* number) {
  const long hook = PyLong_AsLong(number);
  if (PyErr_Occurred() != nullptr) return nullptr;
  const char* reason = nullptr;
  const int active = Function(static_cast<epochalloc_python_hook>(hook), &reason);
  return Py_BuildValue("z", active ? nullptr : reason);
}

PyObject* start_pacer(PyObject* /*module*/, PyObject* /*unused*/) {
  return Py_BuildValue("z", pacer::start());
}

PyObject* wants_pacer(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(epochalloc_private_wants_pacer());
}

PyObject* snapshot_directory(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyUnicode_DecodeFSDefault(epochalloc_private_read_settings().snapshot_directory);
}

PyObject* recycle_bytes(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyLong_FromUnsignedLongLong(epochalloc_private_read_settings().recycle_bytes);
}

template <uint64_t (*Function)()>
PyObject* read_count(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyLong_FromUnsignedLongLong(Function());
}

PyObject* parse_size(PyObject* /*module*/, PyObject* text) {
  const char* utf8 = PyUnicode_AsUTF8AndSize(text, nullptr);
  if (utf8 == nullptr) return nullptr;
  uint64_t bytes = 0;
  const bool is_size = epochalloc_private_parse_limit(utf8, &bytes) != 0 &&
                       bytes != EPOCHALLOC_LIMIT_NONE && bytes != EPOCHALLOC_LIMIT_AUTO;
  return is_size ? PyLong_FromUnsignedLongLong(bytes) : Py_BuildValue("");
}

PyObject* focus(PyObject* /*module*/, PyObject* gap) {
  const uint64_t gap_bytes = PyLong_AsUnsignedLongLong(gap);
  if (PyErr_Occurred() != nullptr) return nullptr;
  epochalloc_private_focus(gap_bytes);
  return Py_BuildValue("");
}

PyObject* exiting(PyObject* /*module*/, PyObject* /*unused*/) {
  epochalloc_private_exiting();
  return Py_BuildValue("");
}

PyObject* left_by_sigterm(PyObject* /*module*/, PyObject* arguments) {
  int pid = 0;
  if (!PyArg_ParseTuple(arguments, "i", &pid)) return nullptr;
  return PyUnicode_DecodeFSDefault(epochalloc_private_left_by_sigterm(pid).text);
}

PyObject* is_told_to_disable(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(epochalloc_private_is_told_to_disable());
}

PyObject* install_torch_hook(PyObject* /*module*/, PyObject* /*unused*/) {
  const char* reason = nullptr;
  const int active = epochalloc_torch_install(&reason);
  return Py_BuildValue("z", active ? nullptr : reason);
}

PyMethodDef module_functions[] = {
    {"purge", purge, METH_NOARGS,
     "purge()\n--\n\nReleases all cached memory to the system, and returns the bytes released."},
    {"read_stats", read_stats, METH_NOARGS, nullptr},
    {"take_snapshot", take_snapshot, METH_NOARGS, nullptr},
    {"add_package", add_package, METH_O, nullptr},
    {"footprint_of", footprint_of, METH_VARARGS, nullptr},
    {"walk", walk, METH_NOARGS, nullptr},
    {"domain_of", domain_of, METH_O, nullptr},
    {"enabled", enabled, METH_NOARGS, nullptr},
    {"serves_malloc", serves_malloc, METH_NOARGS, nullptr},
    {"settings_faults", settings_faults, METH_NOARGS, nullptr},
    {"check_python_hook", ask_python_hook<epochalloc_python_active>, METH_O, nullptr},
    {"install_python_hook", ask_python_hook<epochalloc_python_install>, METH_O, nullptr},
    {"start_pacer", start_pacer, METH_NOARGS, nullptr},
    {"wants_pacer", wants_pacer, METH_NOARGS, nullptr},
    {"snapshot_directory", snapshot_directory, METH_NOARGS, nullptr},
    {"recycle_bytes", recycle_bytes, METH_NOARGS, nullptr},
    {"open_bytes", read_count<epochalloc_private_open_bytes>, METH_NOARGS, nullptr},
    {"failed_messages", read_count<epochalloc_private_failed_messages>, METH_NOARGS, nullptr},
    {"parse_size", parse_size, METH_O, nullptr},
    {"focus", focus, METH_O, nullptr},
    {"exiting", exiting, METH_NOARGS, nullptr},
    {"left_by_sigterm", left_by_sigterm, METH_VARARGS, nullptr},
    {"is_told_to_disable", is_told_to_disable, METH_NOARGS, nullptr},
    {"share", sharing::share, METH_VARARGS, nullptr},
    {"install_torch_hook", install_torch_hook, METH_NOARGS, nullptr},
    {},
};

int execute(PyObject* module) {
  const bool failed = PyModule_AddStringConstant(module, "VERSION", epochalloc_version()) != 0 ||
                      PyModule_AddIntConstant(module, "OBJECTS", EPOCHALLOC_PYTHON_OBJECTS) != 0 ||
                      PyModule_AddIntConstant(module, "RAW", EPOCHALLOC_PYTHON_RAW) != 0 ||
                      PyModule_AddIntConstant(module, "ARENA", EPOCHALLOC_PYTHON_ARENA) != 0;
  return failed ? -1 : add_epoch(module);
}

// The type does not refer to the module, so there is no cycle for the collector to follow.
void release(void* module) { Py_XDECREF(state_of(static_cast<PyObject*>(module)).epoch_type); }

// The stable ABI of 3.10 has no names for the slot that admits interpreters with their own GIL.
constexpr int kMultipleInterpretersSlot = 3;
constexpr uintptr_t kOwnGilSupported = 2;

PyModuleDef_Slot module_slots[] = {
    {kMultipleInterpretersSlot, reinterpret_cast<void*>(kOwnGilSupported)},
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {Py_mod_exec, reinterpret_cast<void*>(execute)},
    {},
};

// Versions before 3.12 refuse the first slot.
PyModuleDef_Slot* slots_for_this_version() {
  const long minor_version = std::strtol(Py_GetVersion() + std::strlen("3."), nullptr, 10);
  return minor_version >= 12 ? module_slots : module_slots + 1;
}

// After Ctrl-C, the python program ends by raising SIGINT again, which would look like a kill. A
// program that embeds Python has no orig_argv, and may go on without the interpreter.
void end_with_interpreter() {
  static constinit Relaxed<bool> is_registered;
  PyObject* words = PySys_GetObject("orig_argv");
  if (words != nullptr && PyList_Check(words) && PyList_Size(words) > 0 &&
      !is_registered.exchange(true)) {
    Py_AtExit(epochalloc_private_exiting);
  }
}

PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "epochalloc._native",
    .m_doc = nullptr,
    .m_size = sizeof(ModuleState),
    .m_methods = module_functions,
    .m_slots = slots_for_this_version(),
    .m_traverse = nullptr,
    .m_clear = nullptr,
    .m_free = release,
};

}  // namespace
}  // namespace epochalloc::extension

PyMODINIT_FUNC PyInit__native() {
  epochalloc::extension::end_with_interpreter();
  return PyModuleDef_Init(&epochalloc::extension::definition);
}
