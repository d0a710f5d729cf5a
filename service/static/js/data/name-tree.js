// Searches names in the page, by the rules that /tree has for its `search`.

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
