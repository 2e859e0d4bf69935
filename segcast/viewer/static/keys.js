// Each key presses the visible button that names it. Shift+Z stands for Y, and Z also works with Ctrl or Cmd.

import { $ } from "./page.js";

window.onkeydown = (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const key = event.key.toLowerCase().replace("=", "+");
  const typing = target.matches("input:not([type=range]), dialog *");
  if (typing && key === "enter" && !$("calibration").checkVisibility()) return target.blur();
  if (target.matches("button:enabled, a") && [" ", "enter"].includes(key)) return;
  if (typing || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const button = document.querySelector(`[data-key="${CSS.escape(key === "z" && event.shiftKey ? "y" : key)}"]`);
  if (!button?.checkVisibility()) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) button.dispatchEvent(new Event("shortcut"));
};

// A button that the mouse has pressed gives up the focus, so that Space and Enter stay shortcuts. The second click of a
// double click counts only where steps add up: elsewhere it would hit the next take, clip or object.
window.addEventListener(
  "click",
  (event) => {
    const button = /** @type {HTMLElement} */ (event.target).closest("button");
    if (!button || !event.detail) return;
    button.blur();
    if (event.detail > 1 && button.matches("aside *, #save, #record, #learn")) event.stopPropagation();
  },
  { capture: true },
);
