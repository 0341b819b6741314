// The thumbnails, which come packed on a few JPEG sheets.

class Pictures {
  static async load({ side, columns, sheets }) {
    const decoded = (sheet) => createImageBitmap(new Blob([bytesOf(sheet)]));
    return Object.assign(new Pictures(), { side, columns, sheets: await Promise.all(sheets.map(decoded)) });
  }

  draw(context, image, left, top, size) {
    const { side, columns } = this;
    const cell = image % columns ** 2;
    const sheet = this.sheets[Math.floor(image / columns ** 2)];
    // Half a pixel in, or enlarging would blend in the next cell.
    const [x, y] = [(cell % columns) * side + 0.5, Math.floor(cell / columns) * side + 0.5];
    context.drawImage(sheet, x, y, side - 1, side - 1, left, top, size, size);
  }

  canvas(image) {
    const made = element("canvas", { width: this.side, height: this.side });
    this.draw(made.getContext("2d"), image, 0, 0, this.side);
    return made;
  }
}
