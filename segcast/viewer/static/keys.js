// Each key presses the visible button that names it. Shift+Z stands for Y, and Z also works with Ctrl or Cmd.

import { $ } from "./page.js";

window.onkeydown = (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const key = event.key.toLowerCase().replace("=", "+");
  const typing = target.matches("input:not([type=range]), dialog *");
  if (typing && key === "enter" && !$("calibration").checkVisibility()) return target.blur();
  if (typing || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const button = document.querySelector(`[data-key="${CSS.escape(key === "z" && event.shiftKey ? "y" : key)}"]`);
  if (!button?.checkVisibility()) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) button.dispatchEvent(new Event("shortcut"));
};
