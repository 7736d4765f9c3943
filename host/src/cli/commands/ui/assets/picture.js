// Paints a fleet on a canvas, with a square for each parent. Elements would be too slow for ten thousand.

/**
 * @typedef {{state: "stalled" | "waiting" | "ready", label: string, href?: string}} Square
 */

const COLOURS = { stalled: "--red", waiting: "--yellow", ready: "--ready" };
/** A picture's squares shrink until it is about this high. */
const HEIGHT = 260;

/** @type {Square[][]} The squares of each canvas of the view, in order. */
let pictures = [];
/** The side of a square with its gap. All pictures share it, so that their areas can be compared. */
let pitch = 1;

/** @param {Square[][]} squares */
export function setPictures(squares) {
  pictures = squares;
}

function canvases() {
  return [...document.querySelectorAll("canvas")];
}

/** @param {HTMLCanvasElement} canvas */
function columnsOf(canvas) {
  return Math.max(1, Math.floor(canvas.clientWidth / pitch));
}

export function paint() {
  const total = pictures.reduce((sum, squares) => sum + squares.length, 0);
  const style = getComputedStyle(document.body);
  canvases().forEach((canvas, index) => {
    const squares = pictures[index] ?? [];
    pitch = Math.max(3, Math.min(32, Math.floor(Math.sqrt((canvas.clientWidth * HEIGHT) / total))));
    const [columns, side] = [columnsOf(canvas), pitch - Math.ceil(pitch / 8)];
    const height = Math.ceil(squares.length / columns) * pitch;
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;

    const context = canvas.getContext("2d");
    if (!context) return;
    context.scale(devicePixelRatio, devicePixelRatio);
    for (const [state, colour] of Object.entries(COLOURS)) {
      context.fillStyle = style.getPropertyValue(colour);
      squares.forEach((square, place) => {
        if (square.state === state) context.fillRect((place % columns) * pitch, Math.floor(place / columns) * pitch, side, side);
      });
    }
  });
}

/**
 * The square under the pointer, if there is one.
 * @param {MouseEvent} event
 */
export function squareAt({ target, offsetX, offsetY }) {
  if (!(target instanceof HTMLCanvasElement)) return undefined;
  const [column, columns] = [Math.floor(offsetX / pitch), columnsOf(target)];
  return column < columns ? pictures[canvases().indexOf(target)]?.[Math.floor(offsetY / pitch) * columns + column] : undefined;
}
