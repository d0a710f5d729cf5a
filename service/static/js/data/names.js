// Names of variables and files: their order, and the search that /tree also has.

/** Every name in a TensorFlow checkpoint ends alike, so that end is the first thing to cut. */
export const TENSORFLOW_SUFFIX = /\/\.ATTRIBUTES\/VARIABLE_VALUE$/;

export const naturally = new Intl.Collator("en", { numeric: true }).compare;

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
