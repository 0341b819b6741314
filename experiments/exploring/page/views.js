// The tabs, and what each one lists.

const MORE_GROUPS = 40;
const HOW_TO_SELECT = "Click an image to look at it. Its corner, Shift-click or Space selects it.";

/** What each view other than the map shows: a sentence, and groups for `Grids`. */
function listsOf({ contents, choice, labels, found }) {
  const commonest = (images) => {
    const classes = [...Map.groupBy(images.filter((image) => labels.of(image)), (image) => labels.of(image))];
    const total = classes.reduce((sum, [, members]) => sum + members.length, 0);
    const shares = classes.sort(([, a], [, b]) => b.length - a.length).slice(0, 3);
    const listed = shares.map(([name, members]) => `${name} ${Math.round((100 * members.length) / total)}%`);
    return total ? `Of its ${counted(total, "label")}: ${listed.join(", ")}` : "";
  };
  const lists = {
    Images: {
      count: () => found().length,
      about: () => (found().length ? HOW_TO_SELECT : "No file has such a name."),
      groups: () => [{ title: found().length < contents.names.length ? "Files that match" : "All the files", images: found() }],
    },
    Selected: {
      count: () => choice.selected.size,
      about: () => (choice.selected.size ? "Untick any that do not belong, then give the rest a class." : `Nothing is selected. ${HOW_TO_SELECT}`),
      groups: () => [{ title: "Selected", images: [...choice.selected] }].filter(({ images }) => images.length),
    },
    "Near-duplicates": {
      isNarrow: true,
      count: () => contents.duplicates.length,
      about: () => (contents.duplicates.length ? "Each group looks like one picture, perhaps resized, recompressed or relit. The closest come first." : "No near-duplicates were found."),
      groups: () => contents.duplicates.map((images) => ({ title: `${images.length} alike`, images, first: 12 })),
    },
    Outliers: {
      about: () => "The strangest come first. Every set has its strangest, so these need not be faults.",
      groups: () => [
        { title: "Unlike the others", remark: "Their codes are far from all their neighbours.", images: contents.outliers.content },
        { title: "Unusual exposure", remark: "In brightness, contrast, detail or colour.", images: contents.outliers.exposure },
      ],
    },
    Capsules: {
      about: () => "An image belongs to the capsule that wins it. Each capsule's most typical images come first.",
      groups: () => contents.owned.map((images, capsule) => ({ title: `Capsule ${capsule}`, remark: images.length ? commonest(images) : "It wins none of these images.", images, first: 9 })),
    },
  };
  if (!contents.owned.length) delete lists.Capsules;
  return lists;
}

class Views {
  constructor(lists, grids) {
    Object.assign(this, { lists, grids });
    const tab = (name) => Object.assign(button(name, () => this.show(name)), { role: "tab", name });
    this.tabs = ["Map", ...Object.keys(lists)].map(tab);
    byId("tabs").append(...this.tabs);
    byId("tabs").onkeydown = ({ key, target }) => {
      const next = this.tabs.at((this.tabs.indexOf(target) + (ARROWS[key]?.[0] ?? 0)) % this.tabs.length);
      if (next !== target) (next.focus(), next.click());
    };
  }

  show(name) {
    this.name = name;
    for (const tab of this.tabs) Object.assign(tab, { ariaSelected: tab.name === name, tabIndex: tab.name === name ? 0 : -1 });
    const [list, place] = [this.lists[name], byId("list-view")];
    [byId("map-view").hidden, place.hidden, place.ariaLabel] = [Boolean(list), !list, name];
    if (!list) return place.replaceChildren();

    const waiting = list.groups();
    const groups = element("div", { className: list.isNarrow ? "groups narrow" : "groups" });
    const more = button("Show more groups", () => {
      groups.append(...waiting.splice(0, MORE_GROUPS).map((group) => this.grids.group(group)));
      more.hidden = !waiting.length;
    });
    place.replaceChildren(hint(list.about()), groups, more);
    place.scrollTop = 0;
    more.click();
  }

  refresh() {
    for (const tab of this.tabs) {
      const count = this.lists[tab.name]?.count?.();
      tab.textContent = count === undefined ? tab.name : `${tab.name} (${number(count)})`;
    }
  }
}
