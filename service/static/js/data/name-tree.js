// Variables as a tree of their names. Branches are split only when someone looks into them.

const MAX_DEPTH = 64;

export class NameNode {
  #children = null;

  /** `path` is what all the names start with; for a leaf, the whole name. */
  constructor(variables, path = "", parent = null) {
    this.variables = variables;
    this.path = path;
    this.parent = parent;
    this.depth = parent ? parent.depth + 1 : 0;
    this.variable = parent && variables.length === 1 ? variables[0] : null;
    this.nbytes = 0;
    this.dtype = variables[0]?.dtype;
    for (const { nbytes, dtype } of variables) {
      this.nbytes += Number(nbytes);
      if (dtype !== this.dtype) this.dtype = "mixed";
    }
  }

  get label() {
    const rest = this.path.slice(this.parent.path.length);
    return (this.variable ? rest : rest.slice(0, -1)) || '""';
  }

  /** In the order of the variables. Steps that do not fork are joined into one. */
  get children() {
    return (this.#children ??= this.depth < MAX_DEPTH ? this.#split() : this.leaves());
  }

  /** Every variable as a child of this node. */
  leaves() {
    return this.variables.map((variable) => new NameNode([variable], variable.name, this));
  }

  /** The branches below this one that lead to `path`, outermost first. */
  branchesTo(path) {
    const next = this.children.find((child) => child.#holds(path));
    return next ? [next, ...next.branchesTo(path)] : [];
  }

  #holds(path) {
    return !this.variable && path.startsWith(this.path) && this.path.endsWith(separatorOf(path));
  }

  #split() {
    const groups = new Map();
    const start = this.path.length;
    for (const variable of this.variables) {
      const { name } = variable;
      const step = name.slice(start, name.indexOf(separatorOf(name), start) + 1 || undefined);
      if (groups.has(step)) groups.get(step).push(variable);
      else groups.set(step, [variable]);
    }
    return Array.from(groups.values(), (group) => new NameNode(group, sharedPath(group), this));
  }
}

/** A test of names. Every word must occur, in either case; `*` stands for anything. */
export function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const patterns = words.map((word) => word.split("*"));
  return (name) => {
    const text = name.toLowerCase();
    return patterns.every((pieces) => {
      let from = 0;
      return pieces.every((piece) => {
        const at = text.indexOf(piece, from);
        from = at + piece.length;
        return at >= 0;
      });
    });
  };
}

function separatorOf(name) {
  return name.includes("/") ? "/" : ".";
}

function sharedPath(variables) {
  const first = variables[0].name;
  if (variables.length === 1) return first;
  let length = first.length;
  for (const { name } of variables) {
    let same = 0;
    while (same < length && name.charCodeAt(same) === first.charCodeAt(same)) same++;
    length = same;
  }
  return first.slice(0, first.lastIndexOf(separatorOf(first), length - 1) + 1);
}
