// Lets a button be pressed only on purpose: not by the second half of a double click, by a key that is held down,
// or because a refresh has just moved it under the pointer.

const REACTION_MS = 700;

let pointer = null;
let arrived = null; // the button that a refresh moved under the pointer, and when
let pressedControl = false; // by the first half of what may be a double click

const buttonUnderPointer = () => pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("button");

export const pointsInto = (element) => Boolean(pointer?.rests && element?.contains(document.elementFromPoint(pointer.x, pointer.y)));

export function guardingPointer(update) {
  const before = buttonUnderPointer();
  update();
  const button = buttonUnderPointer();
  if (button !== before) arrived = { button, at: performance.now() };
}

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("pointermove", ({ x, y, pointerType }) => {
  if (buttonUnderPointer() !== document.elementFromPoint(x, y)?.closest("button")) arrived = null;
  pointer = { x, y, rests: pointerType === "mouse" };
});
document.documentElement.addEventListener("pointerleave", () => pointer && (pointer.rests = false));

// If the button has gone, the second half would select the text behind it, which holds up the view's updates.
addEventListener("mousedown", (event) => {
  if (event.detail === 1) pressedControl = Boolean(event.target.closest("button, a"));
  else if (pressedControl) event.preventDefault();
});

addEventListener("click", (event) => {
  const control = event.target.closest("button, a");
  const justArrived = control === arrived?.button && performance.now() - arrived.at < REACTION_MS;
  if (control && (event.detail > 1 || (event.detail === 1 && justArrived) || control.ariaDisabled === "true")) swallow(event);
}, { capture: true });

addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.closest("button")) swallow(event);
}, { capture: true });
