#include "python_hook/holders/path_text.h"

#include "alloc/diagnosis/text.h"
#include "python_hook/holders/tensors.h"

namespace epochalloc::holders {
namespace {

std::string quoted(const char* what, Address name) {
  return diagnosis::say(R"( -> {} "{}")", {what, text_of(name)});
}

class PathWriter {
 public:
  PathWriter(const Findings& findings, std::string& text)
      : forest_(findings.forest), native_(findings.native), groups_(findings.groups), text_(text) {}

  void write(GroupId last) {
    const Group* path[kLongestPath] = {};
    const size_t length = groups_[last].depth + 1;
    path[length - 1] = &groups_[last];
    for (size_t depth = length - 1; depth > 0; --depth) {
      path[depth - 1] = &groups_[path[depth]->parent];
    }
    const Root& root = forest_.roots[object_of(*path[0])];
    size_t first = own_task(root, {path, length});
    first != 0 ? add("a task") : write_root(root);
    has_named_type_ = first != 0;
    // A path that ends in a numpy view's bases is cut at the view, and ends with ", a view of".
    size_t end = length;
    while (end > first + 2 && kind_of(*path[end - 2]) == Kind::kArray &&
           kind_of(*path[end - 1]) == Kind::kArray && path[end - 1]->edge.is_named()) {
      --end;
    }
    for (++first; first < end; ++first) write_step(*path[first]);
    if (!has_named_type_) write_sort(*path[end - 1]);
    write_storage(groups_[last], end != length);
  }

 private:
  void add(std::string_view part) { text_ += part; }
  Address object_of(const Group& group) const { return forest_.nodes[group.node].object; }
  Kind kind_of(const Group& group) const { return forest_.types.of(object_of(group)).kind; }

  // The index of the task at which to start the path, or 0. The event loop's route to a single task
  // is of no interest, but it is kept if many tasks are piling up.
  size_t own_task(const Root& root, std::span<const Group*> path) const {
    if (path[0]->node < forest_.application_nodes || root.kind == Root::Kind::kGarbage) return 0;
    for (size_t index = path.size() - 1; index-- > 1;) {
      if (kind_of(*path[index]) == Kind::kTask) return path[index]->count == 1 ? index : 0;
    }
    return 0;
  }

  void write_root(const Root& root) {
    switch (root.kind) {
      case Root::Kind::kModule:
        return add(text_of(root.name));
      case Root::Kind::kLocal:
      case Root::Kind::kValueStack:
        add("a thread -> frame of " + text_of(field(root.code, interpreter.frames->code_name)));
        return add(root.name != 0 ? quoted("local", root.name) : " -> a loop or call");
      case Root::Kind::kThread:
        return add("a thread's own state");
      case Root::Kind::kNative:
        return add(records::kHeldByNativeCode);
      case Root::Kind::kGarbage:
        return write_cycle(cycle_of(forest_, root));
    }
  }

  void write_cycle(const Cycle& cycle) {
    add("cyclic garbage");
    for (size_t index = 0; cycle.count != 0 && index <= cycle.count; ++index) {
      add(index == 0 ? " (" : " -> ");
      add(type_text(cycle.types[index % cycle.count]));
    }
    if (cycle.count != 0) add(")");
  }

  void write_step(const Group& group) {
    const Edge& edge = group.edge;
    if (edge.kind == Edge::Kind::kHidden) {
      // Name the type of the cell's contents rather than the cell.
      if (edge.role == Role::kPlain && kind_of(group) != Kind::kFrame) has_named_type_ = false;
      return;
    }
    const Kind kind = kind_of(group);
    const bool is_exception = (flags_of(type_of(object_of(group))) & kIsException) != 0;
    const bool tells_story = kind == Kind::kTraceback || kind == Kind::kFrame;
    const Group& above = groups_[group.parent];
    const bool is_unnamed = edge.kind == Edge::Kind::kUnnamed;
    if (is_unnamed && !has_named_type_ && above.depth != 0 && !tells_story &&
        above.edge.kind != Edge::Kind::kHidden) {
      write_sort(above);
    }
    // Name the types in an unnamed tuple, such as a cache's key, since nothing else identifies it.
    const bool is_anonymous = is_tuples_item(group) && above.edge.kind == Edge::Kind::kUnnamed;
    has_named_type_ = false;
    if (!tells_story || (edge.kind != Edge::Kind::kMember && !is_tuples_item(group))) {
      write_edge(group);
    }
    if (is_unnamed || is_anonymous || tells_story || is_exception || kind == Kind::kGenerator) {
      write_sort(group);
    }
    if (group.repeats) add(" (and so on)");
  }

  bool is_tuples_item(const Group& group) const {
    return group.edge.kind == Edge::Kind::kItem && kind_of(groups_[group.parent]) == Kind::kTuple;
  }

  void write_edge(const Group& group) {
    const Edge& edge = group.edge;
    switch (edge.kind) {
      case Edge::Kind::kItem:
        return write_item(group);
      case Edge::Kind::kAttribute:
        return add('.' + text_of(edge.name));
      case Edge::Kind::kMember:
        return add('.' + diagnosis::printable(pointer_to<const char>(edge.name)));
      case Edge::Kind::kLocal:
        return add(quoted("local", edge.name));
      case Edge::Kind::kClosure:
        return add(quoted("closure", edge.name));
      case Edge::Kind::kContextVariable:
        return add(quoted("context variable", edge.name));
      default:
        return;
    }
  }

  // Writes an index such as [2] if each sequence has only one such item, and otherwise [...].
  void write_item(const Group& group) {
    const Address sequence = forest_.nodes[forest_.nodes[group.node].parent].object;
    const int index = index_in(forest_.types, sequence, object_of(group));
    if (index >= 0 && group.count <= groups_[group.parent].count)
      return add('[' + std::to_string(index) + ']');
    add("[...]");
  }

  void write_sort(const Group& group) {
    const Address object = object_of(group);
    add(" -> ");
    add(type_text(type_of(object)));
    if (const Address code = code_of(forest_.types, object)) {
      add(kind_of(group) == Kind::kFrame ? " of " : " ");
      add(text_of(field(code, interpreter.frames->code_name)));
    }
    has_named_type_ = true;
  }

  void write_storage(const Group& group, bool is_view) {
    if (group.own.live == 0) return;
    const Claim claim = forest_.claims[group.heaviest];
    const size_t bytes = forest_.survivors[group.heaviest].size;
    const Address owner = forest_.nodes[claim.node].object;
    if (forest_.types.of(owner).kind == Kind::kTensor) {
      if (claim.distance > NativeMemory::kNearby) return add(", with its autograd graph");
      const std::optional<size_t> shown = bytes_in_tensor(native_, owner);
      is_view = claim.distance == NativeMemory::kNearby && shown && *shown <= bytes / 2;
    }
    if (is_view) add(", a view of " + diagnosis::size_text(bytes));
  }

  Forest& forest_;
  NativeMemory& native_;
  const Groups& groups_;
  std::string& text_;
  bool has_named_type_ = false;  // of the latest object
};

}  // namespace

std::string type_text(Address type) {
  const std::string_view name = name_of(type);
  if (name == "functools._lru_cache_wrapper") return "lru_cache";
  return diagnosis::printable(name.substr(name.rfind('.') + 1, 64));
}

void write_path(const Findings& findings, GroupId last, std::span<char> out) {
  std::string path;
  PathWriter(findings, path).write(last);
  const size_t half = out.size() / 2 - 4;
  if (path.size() >= out.size()) path.replace(half, path.size() - 2 * half, " ... ");
  path.copy(out.data(), path.size());
}

}  // namespace epochalloc::holders
