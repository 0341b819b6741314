// Each image's class: the given one, under any edit that the browser has kept.

class Labels {
  #undos = [];
  #edits = new Map();
  #colours = new Map();
  isKept = true;

  constructor({ key, names, digests, given, unshown, total }, onChange) {
    Object.assign(this, { names, digests, given, unshown, onChange, key: `sparsecaps labels ${key}` });
    this.isSample = total > names.length;
    this.#read();
    // An edit is done with once it comes back as the set's own label.
    names.forEach((name, image) => {
      const edit = this.#editOf(image);
      if (edit?.label === given[image] && edit.replaced[0] !== given[image]) this.#edits.delete(name);
    });
    this.#store();
    addEventListener("storage", () => (this.#read(), onChange())); // From another tab.
  }

  of(image) {
    const edit = this.#editOf(image);
    return edit?.replaced.includes(this.given[image]) ? edit.label : this.given[image];
  }

  /** An edit outlives its page, unless the picture changes or is given a label that it never saw. */
  #editOf(image) {
    const edit = this.#edits.get(this.names[image]);
    return edit?.digest === this.digests[image] ? edit : undefined;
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
    const rows = new Map(this.unshown);
    // An earlier sample may have shown other images.
    for (const [name, { label, replaced }] of this.isSample ? this.#edits : []) {
      if (replaced.includes(rows.get(name) ?? "")) rows.set(name, label);
    }
    this.names.forEach((name, image) => rows.set(name, this.of(image)));
    return [...rows].filter(([, label]) => label);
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

  #store() {
    try {
      localStorage.setItem(this.key, JSON.stringify([...this.#edits]));
    } catch {
      this.isKept = false;
    }
  }

  #write(changes) {
    this.#read();
    for (const [image, label] of changes) {
      const replaced = new Set([this.given[image], ...(this.#editOf(image)?.replaced ?? []), this.of(image)]);
      this.#edits.set(this.names[image], { digest: this.digests[image], label, replaced: [...replaced] });
    }
    this.#store();
    this.onChange();
  }
}
