// The map: a dot for each image, and a picture wherever there is room for one.

const MARGIN = 34;
const LARGEST_ZOOM = 200;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class CodeMap {
  zoom = 1;
  centre = [0.5, 0.5];
  hasPictures = true;
  dragSelects = false;
  colours = [];
  /** If set, all other images are dimmed. */
  lit = null;

  #pictured = null;
  #drag = null;
  #isDue = false;

  constructor(canvas, places, pictures, choice) {
    const extent = [0, 1].map((axis) => places.reduce((most, p) => Math.max(most, p[axis]), 1e-9));
    Object.assign(this, { canvas, pictures, choice });
    this.places = places.map(([x, y]) => [x / extent[0], y / extent[1]]);
    // Files come sorted, so their own order would give the first folder all the room.
    this.order = [...places.keys()].sort((a, b) => ((a * 0.618034) % 1) - ((b * 0.618034) % 1));
    new ResizeObserver(() => this.update()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    canvas.onpointerdown = (event) => this.#onPress(event);
    canvas.onpointermove = (event) => this.#onMove(event);
    canvas.onpointerup = (event) => this.#onRelease(event);
    canvas.onpointercancel = () => (this.#drag = null);
    canvas.onkeydown = (event) => this.#onKey(event);
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  /** Pixels to a unit of the map, on each axis. */
  get scale() {
    return this.size.map((side) => Math.max(1, side - 2 * MARGIN) * this.zoom);
  }

  get pictureSide() {
    return Math.min(96, 30 + 11 * Math.log2(this.zoom) + 400 / this.places.length ** 0.75);
  }

  /** Where each image is on the canvas. */
  points() {
    const { size, scale, centre } = this;
    return this.places.map((p) => p.map((at, axis) => (at - centre[axis]) * scale[axis] + size[axis] / 2));
  }

  zoomBy(factor, point = null) {
    const [before, size] = [this.scale, this.size];
    point ??= this.points()[this.choice.current].map((at, axis) => clamp(at, 0, size[axis]));
    this.zoom = clamp(this.zoom * factor, 1, LARGEST_ZOOM);
    this.#moveBy(point.map((at, axis) => (at - size[axis] / 2) * (this.scale[axis] / before[axis] - 1)));
    this.update();
  }

  fit() {
    [this.zoom, this.centre] = [1, [0.5, 0.5]];
    this.update();
  }

  centreOn(image, zoom = this.zoom) {
    [this.zoom, this.centre] = [zoom, this.places[image]];
    this.update();
  }

  /** Draws before the next frame, and first chooses the pictures again. */
  update() {
    this.#pictured = null;
    this.#drawSoon();
  }

  #drawSoon() {
    if (!this.#isDue) requestAnimationFrame(() => ((this.#isDue = false), this.#draw()));
    this.#isDue = true;
  }

  #moveBy(pixels) {
    this.centre = this.centre.map((at, axis) => clamp(at + pixels[axis] / this.scale[axis], 0, 1));
  }

  #isLit(image) {
    return this.lit?.has(image) ?? true;
  }

  /** Images whose pictures do not overlap. Moving the map leaves the choice as it is. */
  #withRoom() {
    const step = this.scale.map((pixels) => pixels / (this.pictureSide + 5));
    const taken = new Map();
    return this.order.filter((image) => {
      if (!this.hasPictures || !this.#isLit(image)) return false;
      const [x, y] = this.places[image].map((at, axis) => at * step[axis]);
      const cell = Math.floor(x) * 1e6 + Math.floor(y);
      for (const across of [-1e6, 0, 1e6]) {
        for (const down of [-1, 0, 1]) {
          const other = taken.get(cell + across + down);
          if (other && Math.abs(other[0] - x) < 1 && Math.abs(other[1] - y) < 1) return false;
        }
      }
      return taken.set(cell, [x, y]);
    });
  }

  #draw() {
    const { canvas, choice, size, pictureSide } = this;
    if (!size[0]) return;
    [canvas.width, canvas.height] = size.map((side) => Math.round(side * devicePixelRatio));
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.imageSmoothingQuality = "medium";
    const points = this.points();
    const isInSight = (image) => points[image].every((at, axis) => at > -60 && at < size[axis] + 60);
    const frame = ([x, y], side, colour) => {
      context.fillStyle = colour;
      context.fillRect(x - side / 2, y - side / 2, side, side);
    };
    const disc = ([x, y], width, colour) => {
      context.fillStyle = colour;
      context.beginPath();
      context.arc(x, y, width / 2, 0, 2 * Math.PI);
      context.fill();
    };
    const { color: ink, backgroundColor: ground } = getComputedStyle(canvas);
    const picture = (image, side) => {
      const [x, y] = points[image];
      if (choice.selected.has(image)) {
        frame(points[image], side + 12, ink);
        frame(points[image], side + 7, ground);
      }
      frame(points[image], side + 4, this.colours[image]);
      this.pictures.draw(context, image, x - side / 2, y - side / 2, side);
    };

    const dot = Math.min(10, (points.length > 4000 ? 4 : 6) + Math.log2(this.zoom));
    for (const image of this.order.filter(isInSight)) {
      context.globalAlpha = this.#isLit(image) ? 1 : 0.12;
      if (choice.selected.has(image)) disc(points[image], dot + 5, ink);
      disc(points[image], dot, this.colours[image]);
    }
    context.globalAlpha = 1;
    this.#pictured ??= this.#withRoom();
    for (const image of this.#pictured.filter(isInSight)) picture(image, pictureSide);
    Object.assign(context, { shadowColor: ink, shadowBlur: 14 * devicePixelRatio });
    frame(points[choice.current], pictureSide + 18, ink);
    context.shadowBlur = 0;
    picture(choice.current, pictureSide + 14);

    if (this.#drag?.loop) {
      const loop = pathOf(this.#drag.loop);
      Object.assign(context, { fillStyle: "#8884", strokeStyle: ink });
      context.fill(loop);
      context.stroke(loop);
    }
  }

  /** The picture under a point, or else the dot beside it. */
  #imageAt([x, y]) {
    const points = this.points();
    const gap = (image) => Math.max(Math.abs(points[image][0] - x), Math.abs(points[image][1] - y));
    if (gap(this.choice.current) <= this.pictureSide / 2 + 12) return this.choice.current;
    const pictured = this.#pictured?.find((image) => gap(image) <= this.pictureSide / 2 + 2);
    const nearest = this.order.reduce((best, image) => (gap(image) < gap(best) ? image : best));
    return pictured ?? (gap(nearest) < 10 ? nearest : null);
  }

  #onWheel(event) {
    event.preventDefault();
    this.zoomBy(2 ** clamp(-event.deltaY / 250, -0.5, 0.5), [event.offsetX, event.offsetY]);
  }

  #onPress(event) {
    if (event.button) return;
    const start = [event.offsetX, event.offsetY];
    this.canvas.setPointerCapture(event.pointerId);
    this.#drag = { start, last: start, loop: this.dragSelects || isAdding(event) ? [start] : null };
  }

  #onMove(event) {
    const [drag, point] = [this.#drag, [event.offsetX, event.offsetY]];
    if (!drag) {
      const image = this.#imageAt(point);
      this.canvas.title = image === null ? "" : this.choice.names[image];
      this.canvas.style.cursor = this.dragSelects ? "crosshair" : image === null ? "grab" : "pointer";
      return;
    }
    drag.hasMoved ||= Math.hypot(point[0] - drag.start[0], point[1] - drag.start[1]) > 4;
    if (drag.loop) drag.loop.push(point);
    else this.#moveBy(drag.last.map((at, axis) => at - point[axis]));
    drag.last = point;
    this.#drawSoon();
  }

  #onRelease() {
    const drag = this.#drag;
    this.#drag = null;
    if (drag?.hasMoved && drag.loop) {
      const [loop, points] = [pathOf(drag.loop), this.points()];
      const plain = new OffscreenCanvas(1, 1).getContext("2d");
      const isInside = (image) => this.#isLit(image) && plain.isPointInPath(loop, ...points[image]);
      this.choice.select([...points.keys()].filter(isInside));
    } else if (drag && !drag.hasMoved) {
      const image = this.#imageAt(drag.start);
      if (image !== null) drag.loop ? this.choice.toggle(image) : this.choice.look(image);
    }
    this.#drawSoon();
  }

  #onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) this.#step(ARROWS[event.key]);
    else if (event.key === " ") this.choice.toggle(this.choice.current);
    else if (event.key === "+" || event.key === "=") this.zoomBy(1.6);
    else if (event.key === "-") this.zoomBy(1 / 1.6);
    else if (event.key === "0") this.fit();
    else return;
    event.preventDefault();
  }

  /** To the nearest picture in a direction. Straying from that direction counts as distance. */
  #step([right, down]) {
    const points = this.points();
    const [x, y] = points[this.choice.current];
    this.#pictured ??= this.#withRoom();
    let [best, least] = [null, Infinity];
    for (const image of this.hasPictures ? this.#pictured : this.order) {
      const [dx, dy] = [points[image][0] - x, points[image][1] - y];
      const ahead = dx * right + dy * down;
      const cost = ahead + 3 * Math.abs(dx * down - dy * right);
      if (ahead > 0 && cost < least && this.#isLit(image)) [best, least] = [image, cost];
    }
    if (best === null) return;
    if (points[best].some((at, axis) => at < MARGIN - 1 || at > this.size[axis] - MARGIN + 1)) this.centreOn(best);
    this.choice.look(best);
  }
}

const isAdding = (event) => event.shiftKey || event.ctrlKey || event.metaKey;

/** A drag that encloses next to nothing means the rectangle between its ends. */
function pathOf(loop) {
  const [path, [left, top], [right, bottom]] = [new Path2D(), loop[0], loop.at(-1)];
  const sweep = ([x, y], at) => (x - left) * (loop.at(at - 1)[1] - top) - (y - top) * (loop.at(at - 1)[0] - left);
  const area = Math.abs(loop.map(sweep).reduce((a, b) => a + b)) / 2;
  if (area < 0.15 * Math.abs((right - left) * (bottom - top))) path.rect(left, top, right - left, bottom - top);
  else for (const point of [...loop, loop[0]]) path.lineTo(...point);
  return path;
}
