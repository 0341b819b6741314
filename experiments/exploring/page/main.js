// Joins the parts. Any change of the choice or of the labels goes through `refresh`.

const MOST_IN_LEGEND = 200;

const contents = JSON.parse(byId("contents").textContent);
const { names } = contents;
const everyImage = [...names.keys()];
const owners = [];
contents.owned.forEach((images, capsule) => images.forEach((image) => (owners[image] = capsule)));

/** The image that the user looks at, and those that are selected for labelling. */
const choice = {
  names,
  current: 0,
  selected: new Set(),
  look(image) {
    this.current = image;
    showCurrent();
    refresh();
  },
  toggle(image) {
    if (!this.selected.delete(image)) this.selected.add(image);
    refresh();
  },
  select(images) {
    for (const image of images) this.selected.add(image);
    if (views.name === "Selected") views.show("Selected");
    refresh();
  },
  clear() {
    this.selected.clear();
    if (views.name === "Selected") views.show("Selected");
    refresh();
  },
  get targets() {
    return this.selected.size ? [...this.selected] : [this.current];
  },
};

let found = everyImage;
const pictures = await Pictures.load(contents.thumbnails);
const labels = new Labels(contents, onLabelsChanged);
const map = new CodeMap(byId("map"), contents.places, pictures, choice);
const grids = new Grids(pictures, labels, choice);
const views = new Views(listsOf({ contents, choice, labels, found: () => found }), grids);
const atoms = contents.decoder && new Atoms(byId("atoms"), contents.decoder);

// The ways to colour the map. Each gives [name, images, colour] for its groups.
const numbered = (groups) => groups.map((images, index) => [`${index}`, images, colourOf(index)]);
const COLOURINGS = {
  class: () => [
    ...labels.groups().map(([name, images]) => [name, images, labels.colourOf(name)]),
    ["no label", everyImage.filter((image) => !labels.of(image)), NO_COLOUR],
  ],
  cluster: () => numbered(Object.values(Object.groupBy(everyImage, (image) => contents.clusters[image]))),
  ...(owners.length && { "winning capsule": () => numbered(contents.owned) }),
};

function light(images) {
  map.lit = images === everyImage ? null : new Set(images);
  map.update();
}

function recolour() {
  const groups = COLOURINGS[byId("colouring").value]().filter(([, images]) => images.length);
  for (const [, images, colour] of groups) for (const image of images) map.colours[image] = colour;
  const entries = groups.slice(0, MOST_IN_LEGEND).map(([name, images, colour]) => {
    const [enter, leave] = [() => light(images), () => light(found)];
    const events = { onpointerenter: enter, onfocus: enter, onpointerleave: leave, onblur: leave };
    const properties = { ...events, title: "Select these", onclick: () => choice.select(images) };
    return element("button", properties, swatch(colour), `${name} (${number(images.length)})`);
  });
  const rest = groups.length - entries.length;
  byId("legend").replaceChildren(...entries, rest ? hint(`and ${number(rest)} more`) : "");
  light(found);
}

function showCurrent() {
  const { current } = choice;
  const [canvas, place] = [byId("picture"), byId("neighbours")];
  pictures.draw(canvas.getContext("2d"), current, 0, 0, canvas.width);
  byId("name").textContent = names[current];
  const hadFocus = place.contains(document.activeElement);
  place.replaceChildren(grids.group({ title: "Nearest neighbours", images: contents.neighbours[current], looksAsItMoves: false }));
  if (hadFocus) place.querySelector(".tile").focus();
  atoms?.show(current, owners[current] ?? 0);
}

function refresh() {
  const { current, selected, targets } = choice;
  const facts = { Class: labels.of(current) || "no label", Cluster: contents.clusters[current], Capsule: owners[current] };
  const known = Object.entries(facts).filter(([, value]) => value !== undefined);
  byId("facts").replaceChildren(...known.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, `${value}`))));
  byId("toggle").textContent = selected.has(current) ? "Deselect" : "Select";
  byId("label").textContent = `Label ${selected.size ? `${number(selected.size)} selected` : "this image"}`;
  byId("unlabel").disabled = !targets.some((image) => labels.of(image));
  byId("deselect").disabled = !selected.size;
  byId("undo").disabled = !labels.canUndo;
  views.refresh();
  grids.refresh();
  map.update();
}

function onLabelsChanged() {
  const count = labels.rows().length;
  byId("classes").replaceChildren(...labels.groups().map(([value]) => element("option", { value })));
  Object.assign(byId("download"), { disabled: !count, textContent: `Download labels.csv (${number(count)})` });
  byId("warning").hidden = labels.isKept;
  recolour();
  refresh();
}

function give(name) {
  const { targets } = choice;
  labels.set(targets, name);
  choice.clear();
  // So that a second press does the same again, and not to some other image.
  if (!targets.includes(choice.current)) choice.look(targets[0]);
  const which = targets.length > 1 ? counted(targets.length, "image") : names[targets[0]];
  byId("status").textContent = `${which}: ${name || "no label"}`;
}

// Typing a class is a detour, after which the keyboard goes back to where it was.
let detouredFrom = null;
function endDetour() {
  const places = [detouredFrom, ...document.querySelectorAll("#list-view .tile"), byId("map"), views.tabs.find((tab) => !tab.tabIndex)];
  places.find((place) => place?.isConnected && place !== document.body && place.checkVisibility()).focus();
  detouredFrom = null;
}

byId("labelling").onsubmit = (event) => {
  event.preventDefault();
  const name = byId("class-name").value.trim().normalize();
  if (!name) return byId("class-name").focus();
  give(name);
  if (document.activeElement === byId("class-name")) endDetour();
};
byId("class-name").onfocus = ({ target }) => target.select();
byId("unlabel").onclick = () => give("");
byId("deselect").onclick = () => choice.clear();
byId("undo").onclick = () => (byId("status").textContent = `Undone for ${counted(labels.undo(), "image")}`);
byId("download").onclick = () => {
  const href = URL.createObjectURL(new Blob([labels.csv()], { type: "text/csv" }));
  element("a", { href, download: "labels.csv" }).click();
};
addEventListener("beforeunload", (event) => !labels.isKept && labels.canUndo && event.preventDefault());

byId("search").oninput = ({ target }) => {
  const words = target.value.normalize().toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (image) => words.every((word) => names[image].toLowerCase().includes(word));
  found = words.length ? everyImage.filter(matches) : everyImage;
  light(found);
  if (views.name !== "Map") views.show("Images");
  byId("status").textContent = words.length ? `${counted(found.length, "file")} found` : "";
  choice.look(found.includes(choice.current) ? choice.current : (found[0] ?? choice.current));
};
byId("search").onkeydown = ({ key }) => {
  if (key !== "Enter") return;
  views.show("Images");
  byId("list-view").querySelector(".tile")?.focus();
};

byId("colouring").append(...Object.keys(COLOURINGS).map((name) => element("option", {}, name)));
byId("colouring").value = labels.groups().length ? "class" : "cluster";
byId("colouring").onchange = recolour;
byId("with-pictures").onchange = ({ target }) => ((map.hasPictures = target.checked), map.update());
byId("lasso").onchange = ({ target }) => (map.dragSelects = target.checked);
byId("zoom-in").onclick = () => map.zoomBy(1.6);
byId("zoom-out").onclick = () => map.zoomBy(1 / 1.6);
byId("zoom-fit").onclick = () => map.fit();
byId("toggle").onclick = () => choice.toggle(choice.current);
byId("locate").onclick = () => {
  views.show("Map");
  map.centreOn(choice.current, Math.max(map.zoom, 6));
  byId("map").focus();
};

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.matches("#search, #class-name")) return endDetour();
  if (event.target.matches("#search, #class-name, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") byId("search").focus();
  else if (event.key === "Escape") choice.clear();
  else if (event.key?.toLowerCase() === "l") {
    if (event.target.matches(".tile") && !choice.selected.size) choice.look(event.target.image);
    detouredFrom = document.activeElement;
    byId("class-name").focus();
  } else return;
  event.preventDefault();
});

views.show("Map");
showCurrent();
onLabelsChanged();
// Two frames on, the map has been painted. The benchmark reads this mark.
requestAnimationFrame(() => requestAnimationFrame(() => (document.body.dataset.readyAt = performance.now())));
