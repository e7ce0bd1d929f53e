"""Draws programs that leave buffered writes to the exit, behind a random graph of objects."""

import random

IMPORTS = "import collections, functools, gc, gzip, os, string, sys"
PRELUDE = """
import os, sys

def written(name, opener=open):
    file = opener(os.path.join(sys.argv[1], name), "wt")
    file.write(name)
    return file
"""

# Those that define classes have their globals in a cycle, and so end differently.
CLASSES = """
class Plain:
    def __init__(self, *items):
        self.items = items
    def method(self):
        return self.items

class Saver:
    def __init__(self, name, rows):
        self.path, self.rows, self.open = os.path.join(sys.argv[1], name), rows, open
    def __del__(self):
        with self.open(self.path, "w") as file:
            file.write(string.capwords(repr(self.rows)))
"""

LEAVES = ["[1.5, 'text {n}']", "written('file{n}')", "written('method{n}').write"]
LEAVES += ["written('packed{n}', gzip.open)"]
HOLDERS = [
    "[{a}, {b}]",
    "({a}, {b})",
    "{{'a': {a}, 'b': {b}}}",
    "collections.deque([{a}, {b}])",
    "functools.partial(print, {a})",
]
WITH_CLASSES = [
    "Plain({a}, {b})",
    "Plain({a}).method",
    "(lambda kept: lambda: kept)({a})",
    "type('Row', (), {{'kept': {a}}})()",
    "Saver('saver{n}', rows)",
]
# `sys` and `os` outlive the other modules.
HOMES = ["table", "table", "table", "sys.table", "os.table"]


def draw(seed):
    """The source of a program that calls `share`, and writes into the folder that it is given."""
    rng = random.Random(seed)
    has_classes = rng.random() < 0.7
    makers = LEAVES + HOLDERS + WITH_CLASSES * has_classes
    lines = [IMPORTS, "rows = [['row', 2.5]]"]
    lines += [PRELUDE, CLASSES] if has_classes else []
    lines += rng.choice([[], [], [], ["gc.disable()"]])
    count = 0

    def add_nodes(how_many):
        nonlocal count
        for _ in range(how_many):
            a, b = (f"nodes[{rng.randrange(count)}]" if count else "0.5" for _ in range(2))
            source = rng.choice(makers).format(n=count, a=a, b=b)
            lines.append(f"nodes.append({source})")
            count += 1

    if not has_classes:
        # Defined here, the function would put this module's globals in a cycle.
        lines.append(f"exec({PRELUDE!r}, helpers := {{}}); written = helpers.pop('written')")
    lines.append("nodes = []")
    add_nodes(rng.randint(3, 12))
    picked = ", ".join(f"nodes[{n}]" for n in rng.sample(range(count), 3))
    home = rng.choice(HOMES)
    lines.append(f"{home} = {{'rows': rows, 'later': [], 'picked': [{picked}]}}")
    lines.append(f"share({home})")
    if rng.random() < 0.6:
        add_nodes(rng.randint(1, 5))
        lines.append(f"{home}['later'].append(nodes[-1]); {home}['new'] = nodes[-2]")
    lines += [f"kept = nodes[{rng.randrange(count)}]", "del nodes, rows"]
    lines += rng.choice([[], [], [], [f"del {home}"], ["gc.freeze()"]])
    return "\n".join(lines)
