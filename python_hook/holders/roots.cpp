#include "python_hook/holders/roots.h"

namespace epochalloc::holders {
namespace {

struct Module {
  enum class Rank : uint8_t { kApplication, kMain, kLibrary };

  Address name;
  Address object;
  Rank rank;
};

Module::Rank rank_of(Address name, Address globals) {
  if (string_equals(name, "__main__") || string_equals(name, "__mp_main__")) {
    return Module::Rank::kMain;
  }
  // `__file__` is among a module's first few keys, if the module has one.
  int keys_left = 12;
  bool is_application = false;
  for_each_item(globals, [&](Address key, Address value) {
    if (!string_equals(key, "__file__")) return --keys_left > 0;
    is_application = is_application_file(value);
    return false;
  });
  return is_application ? Module::Rank::kApplication : Module::Rank::kLibrary;
}

// Marks every module as seen up front, so that no path leads through one module into another.
void list_modules(Forest& forest, Array<Module>& modules) {
  const Address table = interpreter.modules();
  if (interpreter.is_subtype(type_of(table), interpreter.dict_type) == 0) return;
  for_each_item(table, [&](Address name, Address module) {
    if (interpreter.is_subtype(type_of(module), interpreter.module_type) == 0) return true;
    const Address globals = field(module, kModuleDict);
    if (globals != 0 && forest.see(module) && forest.see(globals)) {
      modules.push({name, module, rank_of(name, globals)});
    }
    return forest.budget.step();
  });
}

void add_modules(Forest& forest, const Array<Module>& modules, Module::Rank rank) {
  for (const Module& module : modules.items()) {
    if (module.rank != rank) continue;
    const NodeId root = forest.add_root({Root::Kind::kModule, module.name});
    forest.add(field(module.object, kModuleDict), root);
    forest.add(module.object, root);
  }
}

template <class Visit>
void for_each_thread(Visit visit) {
  for (Address thread = interpreter.first_thread(interpreter.current()); thread != 0;
       thread = interpreter.next_thread(thread)) {
    visit(thread);
  }
}

// Outermost frames first, so an object passed down as an argument is named by its original local.
void add_locals(Forest& forest, Address thread, bool of_application) {
  if (!interpreter.has_sound_locals) return;
  Array<Frame> frames(forest.budget);
  for (Frame frame = Frame::innermost_of(thread); frame && forest.budget.step();
       frame = frame.caller()) {
    if (frame.code() != 0) frames.push(frame);
  }
  while (frames.size() != 0 && forest.budget.step()) {
    const Frame frame = frames.pop();
    const Address code = frame.code();
    if (is_application_file(field(code, interpreter.frames->code_file)) != of_application) continue;
    for (size_t index = 0, count = count_locals(code); index < count; ++index) {
      const Address value = frame.local(index);
      if (value == 0 || !forest.see(value)) continue;
      forest.add(value, forest.add_root({Root::Kind::kLocal, name_of_local(code, index), code}));
    }
  }
}

}  // namespace

void spread_from_roots(Forest& forest) {
  Array<Module> modules(forest.budget);
  list_modules(forest, modules);
  // __main__ comes second, so that an object it imported is named by the module that defines it.
  add_modules(forest, modules, Module::Rank::kApplication);
  add_modules(forest, modules, Module::Rank::kMain);
  forest.spread();
  for_each_thread([&](Address thread) { add_locals(forest, thread, true); });
  forest.spread();
  forest.application_nodes = forest.nodes.size();

  add_modules(forest, modules, Module::Rank::kLibrary);
  forest.spread();
  for_each_thread([&](Address thread) {
    add_locals(forest, thread, false);
    const NodeId root = forest.add_root({Root::Kind::kThread});
    forest.reach(field(thread, interpreter.objects->thread_dict), root);
    forest.reach(field(thread, interpreter.objects->thread_context), root);
  });
  forest.spread();
}

// A running frame does not record how deep its value stack is, so its slots may be stale. A slot
// counts only if it points to an object with a reference that nothing else accounts for.
void spread_from_value_stacks(Forest& forest, const Unreached& unreached) {
  for_each_thread([&](Address thread) {
    for (Frame frame = Frame::innermost_of(thread); frame && forest.budget.step();
         frame = frame.caller()) {
      const Address code = frame.code();
      for (size_t slot = 0; code != 0 && slot < count_stack_slots(code); ++slot) {
        const Address value = frame.local(count_locals(code) + slot);
        if (unreached.contains(value) && unreached.has_outside_reference(value) &&
            forest.see(value)) {
          forest.add(value, forest.add_root({Root::Kind::kValueStack, 0, code}));
        }
      }
    }
  });
  forest.spread();
}

}  // namespace epochalloc::holders
