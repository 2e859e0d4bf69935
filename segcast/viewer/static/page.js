// Redrawing the page, the order in which the user's actions run, and the line of messages.

const SHOWN_MS = 8000;

export const $ = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
export const canvasOf = (/** @type {string} */ id) => /** @type {HTMLCanvasElement} */ (document.getElementById(id));
export const penOf = (/** @type {HTMLCanvasElement} */ canvas) =>
  /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
export const element = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);
export const counted = (count, thing) => `${count} ${thing}${count === 1 ? "" : "s"}`;

/** @type {(() => void)[]} */
export const painters = [];

export function render() {
  for (const paint of painters) paint();
}

let hint = "";
let fading = 0;

// What stands on the line while there is no message.
export function advise(text) {
  hint = text;
  say(hint);
}

// A message goes with the user's next action, or after a while.
export function say(text = hint, isError = false) {
  const sentence = text.replace(/^(?!segcast)./, (first) => first.toUpperCase()).replace(/([^.!?])$/, "$1.");
  Object.assign($("hint"), { textContent: sentence, className: isError ? "error" : "" });
  clearTimeout(fading);
  if (text !== hint) fading = setTimeout(say, SHOWN_MS);
}

// Wraps an action, so that its refusal is shown and the page is redrawn after it.
export const acting =
  (action) =>
  async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      say(/** @type {Error} */ (error).message, true);
    }
    render();
  };

let turn = Promise.resolve();

// Whatever the user does waits for the reply to what they did before, so that a quick hand loses nothing.
export const queued =
  (action) =>
  (...given) => {
    turn = turn.then(() => action(...given));
  };

const afresh =
  (action) =>
  (...given) => {
    say();
    return acting(action)(...given);
  };

export const inTurn = (action) => queued(afresh(action));

// Gives buttons their actions by id. A button's key does what the button does once its turn has come.
export function bind(actions) {
  for (const [id, action] of Object.entries(actions)) {
    $(id).onclick = inTurn(action);
    $(id).addEventListener(
      "shortcut",
      queued(() => $(id).disabled || afresh(action)()),
    );
  }
}
