// Each image's class: the given one, under any edit that the browser has kept.

class Labels {
  #undos = [];
  #edits = new Map();
  #colours = new Map();
  isKept = true;

  constructor({ key, names, digests, given, unshown }, onChange) {
    Object.assign(this, { names, given, unshown, onChange, key: `sparsecaps labels ${key}` });
    // An edit belongs to one picture under one name, and to the label that it replaced. So it
    // carries over to a new page of the same set, unless the file or its label has changed.
    this.ids = names.map((name, image) => JSON.stringify([name, digests[image], given[image]]));
    this.#read();
    addEventListener("storage", () => (this.#read(), onChange())); // From another tab.
  }

  of(image) {
    return this.#edits.get(this.ids[image]) ?? this.given[image];
  }

  /** A class keeps its colour when others are added. */
  colourOf(name) {
    if (name && !this.#colours.has(name)) this.#colours.set(name, colourOf(this.#colours.size));
    return this.#colours.get(name) ?? NO_COLOUR;
  }

  /** [name, images] for each class, in order. */
  groups() {
    const groups = Map.groupBy(this.names.keys(), (image) => this.of(image));
    const { compare } = new Intl.Collator("en", { numeric: true });
    return [...groups].filter(([name]) => name).sort(([a], [b]) => compare(a, b));
  }

  set(images, name) {
    this.#undos.push(images.map((image) => [image, this.of(image)]));
    this.#write(images.map((image) => [image, name]));
  }

  get canUndo() {
    return this.#undos.length > 0;
  }

  undo() {
    const earlier = this.#undos.pop();
    this.#write(earlier);
    return earlier.length;
  }

  rows() {
    const shown = this.names.map((name, image) => [name, this.of(image)]);
    return [...shown.filter(([, label]) => label), ...this.unshown];
  }

  /** As `predict` writes its own: with a byte-order mark, and no cell that is a formula. */
  csv() {
    const cell = (text) => `"${text.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
    return `\ufefffile,class\r\n${this.rows().map((row) => `${row.map(cell)}\r\n`).join("")}`;
  }

  #read() {
    if (!this.isKept) return;
    try {
      this.#edits = new Map(JSON.parse(localStorage.getItem(this.key)));
    } catch {
      this.isKept = false;
    }
  }

  #write(changes) {
    this.#read();
    for (const [image, name] of changes) {
      if (name === this.given[image]) this.#edits.delete(this.ids[image]);
      else this.#edits.set(this.ids[image], name);
    }
    try {
      localStorage.setItem(this.key, JSON.stringify([...this.#edits]));
    } catch {
      this.isKept = false;
    }
    this.onChange();
  }
}
