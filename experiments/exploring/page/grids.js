// Groups of thumbnails. Each is one stop of the Tab key, and the arrows move within it.

const MORE_TILES = 120;

class Grids {
  constructor(pictures, labels, choice) {
    Object.assign(this, { pictures, labels, choice });
  }

  /** A heading, and the `first` few of the images with a button for more. */
  group({ title, remark = "", images, first = MORE_TILES, looksAsItMoves = true }) {
    const tiles = element("div", { className: "tiles", role: "listbox", ariaLabel: title, ariaMultiSelectable: "true" });
    const more = button("", () => extend(MORE_TILES).focus());
    const extend = (count) => {
      const added = images.slice(tiles.children.length).slice(0, count).map((image) => this.#tile(image));
      tiles.append(...added);
      more.textContent = `Show more (${number(images.length - tiles.children.length)} left)`;
      more.hidden = tiles.children.length === images.length;
      return added[0];
    };
    extend(first)?.setAttribute("tabindex", 0);
    tiles.onkeydown = (event) => this.#onKey(event, looksAsItMoves);
    tiles.addEventListener("focusin", ({ target }) => {
      for (const tile of tiles.children) tile.tabIndex = tile === target ? 0 : -1;
    });
    const all = button(`Select all ${number(images.length)}`, () => this.choice.select(images));
    all.hidden = !images.length;
    const heading = element("div", {}, element("h3", {}, title), hint(remark), all);
    return element("div", { className: "group" }, heading, tiles, more);
  }

  /** Brings every tile up to date with the selection and the labels. */
  refresh(tiles = document.querySelectorAll(".tile")) {
    for (const tile of tiles) {
      const label = this.labels.of(tile.image);
      tile.ariaSelected = this.choice.selected.has(tile.image);
      tile.classList.toggle("current", tile.image === this.choice.current);
      if (tile.label === label) continue;
      tile.label = label;
      tile.ariaLabel = tile.title = [this.choice.names[tile.image], label].filter(Boolean).join("\n");
      tile.lastChild.replaceChildren(...(label ? [swatch(this.labels.colourOf(label)), label] : ["no label"]));
    }
  }

  #tile(image) {
    const tick = element("span", { className: "tick", title: "Select" }, "✓");
    const file = element("p", {}, this.choice.names[image].split("/").at(-1));
    const properties = { className: "tile", role: "option", tabIndex: -1, image };
    const tile = element("div", properties, this.pictures.canvas(image), tick, file, element("p"));
    tile.onclick = (event) => (event.target === tick || isAdding(event) ? this.choice.toggle(image) : this.choice.look(image));
    this.refresh([tile]);
    return tile;
  }

  #onKey(event, looksAsItMoves) {
    const tile = event.target;
    const tiles = [...tile.parentNode.children];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) {
      const [right, down] = ARROWS[event.key];
      const columns = tiles.filter((other) => other.offsetTop === tiles[0].offsetTop).length;
      const next = tiles[tiles.indexOf(tile) + right + down * columns] ?? tile;
      next.focus();
      if (looksAsItMoves) this.choice.look(next.image);
    } else if (event.key === " ") this.choice.toggle(tile.image);
    else if (event.key === "Enter") this.choice.look(tile.image);
    else return;
    event.preventDefault();
  }
}
