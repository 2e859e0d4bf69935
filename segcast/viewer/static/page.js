// DOM helpers, rendering, the hint line, and the queue that runs the user's actions in order.

const MESSAGE_MS = 8000;

export const $ = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
export const canvasOf = (/** @type {string} */ id) => /** @type {HTMLCanvasElement} */ (document.getElementById(id));
export const contextOf = (/** @type {HTMLCanvasElement} */ canvas) =>
  /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
export const element = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const pluralise = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(() => void)[]} */
export const renderers = [];

export function render() {
  for (const renderer of renderers) renderer();
}

let hint = "";
let messageTimer = 0;

// Sets the text that the hint line shows whenever there is no message.
export function setHint(text) {
  hint = text;
  showMessage(hint);
}

// Replaces the hint until the next action, or for MESSAGE_MS. With no arguments, it shows the hint again.
export function showMessage(text = hint, isError = false) {
  const sentence = text.replace(/^(?!segcast)./, (first) => first.toUpperCase()).replace(/([^.!?])$/, "$1.");
  Object.assign($("hint"), { textContent: sentence, className: isError ? "error" : "" });
  clearTimeout(messageTimer);
  if (text !== hint) messageTimer = setTimeout(showMessage, MESSAGE_MS);
}

// Runs an action, shows any error in the hint line, and renders the page.
export async function withErrorsShown(action, ...args) {
  try {
    await action(...args);
  } catch (error) {
    showMessage(/** @type {Error} */ (error).message, true);
  }
  render();
}

let queue = Promise.resolve();

// Wraps a handler, so that it waits for all earlier ones. Fast input then cannot overtake a pending request.
export const queued =
  (action) =>
  (...args) => {
    queue = queue.then(() => action(...args));
  };

function runAction(action, ...args) {
  showMessage();
  return withErrorsShown(action, ...args);
}

// Makes an event handler of an action. It is queued, clears the last message, and shows any error.
export const userAction = (action) => queued((...args) => runAction(action, ...args));

// Binds actions to buttons by id. A shortcut checks `disabled` only when it runs, since earlier actions may change it.
export function bindButtons(actions) {
  for (const [id, action] of Object.entries(actions)) {
    $(id).onclick = userAction(action);
    const ifEnabled = () => $(id).disabled || runAction(action);
    $(id).addEventListener("shortcut", queued(ifEnabled));
  }
}
