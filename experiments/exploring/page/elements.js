// Small helpers for building the page. Strings only ever become text, and never markup.

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick) => element("button", { type: "button", onclick }, text);
const hint = (text) => element("p", { className: "hint" }, text);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = colour;
  return made;
}

const NO_COLOUR = "#a3abb8";
const COLOURS = [
  "#2f6fdb", "#f07d1a", "#2a9d4b", "#d93a3a", "#9257d6", "#8d5a3b", "#e665b7", "#a8ad1c",
  "#16b1c4", "#27407e", "#f2bf24", "#7bd08a", "#8e1c4a", "#b9a2f0", "#0b6b63", "#f5a08c",
];

// Past the list, the golden angle keeps successive hues apart.
const colourOf = (index) => COLOURS[index] ?? `hsl(${index * 137.5} 60% ${38 + (index % 3) * 12}%)`;

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}
