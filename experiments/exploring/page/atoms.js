// A slider for each atom of an image's top capsule. The run's own decoder draws the result.

const floatsOf = (base64) => new Float32Array(bytesOf(base64).buffer);

/** A matrix that is stored as bytes, with a scale for each row. */
function matrixOf({ bytes, scales }) {
  const matrix = { values: new Int8Array(bytesOf(bytes).buffer), scales: floatsOf(scales) };
  return { ...matrix, width: matrix.values.length / matrix.scales.length };
}

class Atoms {
  constructor(place, decoder) {
    Object.assign(this, decoder, { place, codes: matrixOf(decoder.codes), masks: floatsOf(decoder.masks) });
    this.layers = decoder.layers.map(({ rows, bias }) => ({ ...matrixOf(rows), bias: floatsOf(bias) }));
    const [height, width] = decoder.shape;
    this.canvas = element("canvas", { id: "drawing", width, height, role: "img", ariaLabel: "The decoder's drawing" });
    const slider = { type: "range", min: -3, max: 3, step: 0.1, value: 0, oninput: () => this.#draw() };
    this.sliders = decoder.deviations[0].map((_, atom) => element("input", { ...slider, ariaLabel: `Atom ${atom}` }));
    const rows = this.sliders.map((input, atom) => element("label", {}, element("span", {}, `${atom}`), input));
    const beside = [this.canvas, button("Reset", () => this.#reset()), hint("The image as the decoder draws it. A slider moves one atom, by up to three standard deviations.")];
    this.title = element("h3");
    place.append(this.title, element("div", {}, element("div", { className: "beside" }, ...beside), element("div", { className: "sliders" }, ...rows)));
    place.hidden = false;
  }

  show(image, capsule) {
    Object.assign(this, { image, capsule });
    this.title.textContent = `The atoms of capsule ${capsule}`;
    this.#reset();
  }

  #reset() {
    for (const slider of this.sliders) slider.value = 0;
    this.#draw();
  }

  #draw() {
    const { codes, image, capsule, sliders, canvas } = this;
    const stored = codes.values.subarray(image * codes.width, (image + 1) * codes.width);
    const code = Float32Array.from(stored, (value) => value * codes.scales[image]);
    sliders.forEach((slider, atom) => {
      const move = slider.valueAsNumber * this.deviations[capsule][atom];
      code[capsule * sliders.length + atom] += this.masks[image] * move;
    });
    const [drawn, channels, [black, white]] = [this.#decode(code), this.shape[2], this.range];
    const picture = new ImageData(canvas.width, canvas.height);
    for (let at = 0; at < picture.data.length; at++) {
      const value = drawn[(at >> 2) * channels + ((at & 3) % channels)];
      picture.data[at] = (at & 3) === 3 ? 255 : (255 * (value - black)) / (white - black);
    }
    canvas.getContext("2d").putImageData(picture, 0, 0);
  }

  /** ReLU layers, then a sigmoid, as in capsules/layers/decoder.py. */
  #decode(code) {
    return this.layers.reduce((inputs, { values, scales, width, bias }, depth) => {
      const isLast = depth === this.layers.length - 1;
      return bias.map((offset, unit) => {
        let sum = 0;
        for (let at = 0, start = unit * width; at < width; at++) sum += values[start + at] * inputs[at];
        sum = sum * scales[unit] + offset;
        return isLast ? 1 / (1 + Math.exp(-sum)) : Math.max(0, sum);
      });
    }, code);
  }
}
