// The viewer's page: what the buttons, the keys and the pointer do.

import { Draft } from "./draft.js";
import { bytesOf, control, follow } from "./feed.js";
import { listObjects, plotAreas } from "./panel.js";
import { colourOf, Stage } from "./stage.js";
import { Zoom } from "./zoom.js";

const HINTS = {
  click: "Click inside the structure. Shift-click or right-click what does not belong. Enter accepts.",
  box: "Drag a box around the structure. Enter accepts.",
  polygon: "Click the corners of the outline. Enter accepts.",
  curve: "Click along the line, from one end to the other. Enter accepts.",
  brush: "Drag to paint. Shift-drag or right-drag erases. Enter accepts.",
  handle: "Drag a handle of the outline. Choose Correct to adjust an object. Enter accepts.",
  scale: "Click two marks on the scale bar.",
  caliper: "Click on either side of a tracked structure, where its thickness matters.",
};
const NEW_COLOUR = "#ffd166", GRIP_PX = 14, ZOOM_STEP = 1.5;
const $ = (id) => document.getElementById(id);
const zoom = new Zoom($("picture"), render), stage = new Stage($("picture"), zoom);

let live = {}; // The newest frame.
let held = null; // The frame that the user froze, which segcast has pinned. It is `kept` unless a mark froze it.
let state = {}, tool, draft = null, stroke = null, ends = [], arrivals = [];
let hidden = false, pointer = null, cancelled = null;

function render() {
  const { image, result } = held ?? live, stale = live.stale && !held;
  stage.draw(image, result, (object) => stale || hidden || object.id === draft?.id);
  if (!hidden) draft?.draw(stage, draft.id ? colourOf(draft.id) : NEW_COLOUR, tool === "handle");
  if (image && pointer && tool === "brush") stage.circle(pointer, Number($("radius").value));
  if (image) stage.line(ends, "#fff");
  const banner = live.stale || !held ? live.banner : `Frozen here on frame ${result.position ?? result.frame}; the feed goes on`;
  $("banner").hidden = !banner;
  $("banner").textContent = banner;
  $("freeze").ariaPressed = String(Boolean(held));
  $("hide").ariaPressed = String(hidden);
  $("accept").disabled = !draft?.steps.length;
  $("undo").disabled = !(draft?.steps.length || cancelled || state.undoable);
  $("other").disabled = !(draft?.steps.length === 1 && draft.prompt?.inside.length && !draft.base);
  $("cancel").disabled = !held;
  listObjects(result?.objects ?? [], draft?.id, objectActions);
}

function say(text, isError = false) {
  $("hint").textContent = text;
  $("hint").className = isError ? "error" : "";
}

// Wraps an action, so that its refusal is shown and the page is redrawn after it.
const acting = (action) => async (...given) => {
  try {
    await action(...given);
  } catch (error) {
    say(error.message, true);
  }
  render();
};

// Whatever the user does waits for the reply to what they did before, so that a quick hand loses nothing.
let turn = Promise.resolve();
const inTurn = (action) => (...given) => void (turn = turn.then(() => acting(action)(...given)));
const afterTurn = (action) => inTurn((...given) => void acting(action)(...given));

async function send(op, fields) {
  const reply = await control(op, op === "status" ? fields : { ...fields, run: live.result?.run });
  if (reply.state) showState(reply.state);
  return reply;
}

function showState(given) {
  if ($("take-name").value === `take ${(state.takes ?? 0) + 1}`) $("take-name").value = `take ${given.takes + 1}`;
  state = given;
  $("source").textContent = state.source.split(/[\\/]/).at(-1);
  $("backend").textContent = state.backend;
  $("record").ariaPressed = String(Boolean(state.recording));
  $("transport").hidden = state.position === null;
  $("next").hidden = !state.annotating;
  $("pause").textContent = state.paused ? "Play" : "Pause";
  $("position").value = `${state.position} / ${state.count ? state.count - 1 : "?"}`;
  $("scrub").max = (state.count ?? 1) - 1;
  if (!$("scrub").matches(":active")) $("scrub").value = state.position;
}

// Holds the frame on screen. The promise gives its number once segcast has pinned it.
function freeze() {
  if (!held && (!live.image || live.stale)) throw new Error("There is no live picture to mark.");
  held ??= { ...live, pinned: send("pin", { frame: live.result.frame }) };
  return held.pinned.then(({ result }) => result.frame, (error) => (resume(), Promise.reject(error)));
}

function resume() {
  [held, draft, stroke, ends] = [null, null, null, []];
  say(HINTS[tool]);
}

// Ends a mark or a measurement. A frame that the user froze stays frozen.
async function finish() {
  if (!held?.kept) return resume();
  [draft, stroke, ends] = [null, null, []];
  say(HINTS[tool]);
  await refreshHeld();
}

async function accept() {
  const accepted = draft, frame = await freeze();
  await preview();
  if (!accepted.mask && !accepted.curve) throw new Error("The mark is not finished: add to it, or cancel it with Esc.");
  const mark = { id: accepted.id, ...(accepted.curve ? { curve: accepted.curve } : { mask: accepted.mask }) };
  accepted.sending ??= send(mark.id ? "correct" : "annotate", mark.id ? { frame, mark } : { frame, marks: [mark] });
  const { result } = await accepted.sending.catch((error) => ((accepted.sending = null), Promise.reject(error)));
  if (held) held.result = result;
  draft = cancelled = null;
}

// Wraps an action that would leave a mark behind, so that the mark is accepted first.
const keeping = (action) => async (...given) => {
  if (draft?.steps.length) await accept();
  return action(...given);
};

async function undo() {
  if (draft?.steps.length) return draft.steps.pop(), preview();
  if (cancelled) return ([{ held, draft }, cancelled] = [cancelled, null]);
  await send("undo").then(refreshHeld);
}

async function refreshHeld() {
  const frozen = held;
  if (frozen) frozen.result = (await send("pin", { frame: frozen.result.frame })).result;
}

function choose(name) {
  [tool, ends] = [name, []];
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = String(button.dataset.tool === tool);
  $("brush-size").hidden = tool !== "brush";
  say(HINTS[tool]);
}

function preview() {
  const asking = draft, mark = asking.prompt, asked = JSON.stringify(mark);
  if (!mark || asked === asking.asked) return asking.pending;
  asking.asked = asked;
  return (asking.pending = freeze().then(async (frame) => {
    for (const quick of [true, false]) {
      const { mask } = await send("preview", { frame, mark, quick });
      if (asked !== asking.asked) return;
      asking.preview = mask;
      render();
    }
  }));
}

async function measure(point) {
  if (ends.push(point) < 2) return freeze();
  const [start, end] = ends, frame = await freeze();
  try {
    if (tool === "caliper") await send("caliper", { frame, start, end });
    else {
      $("calibration").returnValue = "";
      $("calibration").showModal();
      await new Promise((closed) => ($("calibration").onclose = closed));
      const mm = Number($("mm").value.replace(",", ".").replace(/\s*mm\s*$/, ""));
      if ($("calibration").returnValue !== "set") return;
      if (!(mm > 0)) throw new Error("The distance must be a number of millimetres, such as 10.");
      await send("calibrate", { start, end, mm, frame });
    }
    await (draft ? refreshHeld() : finish());
  } finally {
    ends = [];
  }
}

const within = ([x, y], [height, width]) => [Math.min(Math.max(x, 0), width - 1), Math.min(Math.max(y, 0), height - 1)];

$("picture").oncontextmenu = (event) => event.preventDefault();
$("picture").onpointerdown = (event) => {
  $("picture").setPointerCapture(event.pointerId);
  if (!zoom.pans(event)) inTurn(press)(event);
};
async function press(event) {
  if (tool === "handle" && !draft) return;
  await freeze();
  const { size } = held.result, point = within(stage.pointAt(event), size);
  if (tool === "scale" || tool === "caliper") return measure(point);
  draft ??= new Draft(null, size);
  const grip = tool === "handle" && draft.handles.find(([x, y]) => Math.hypot(x - point[0], y - point[1]) < GRIP_PX * stage.unit / devicePixelRatio);
  if (tool === "handle" && !grip) return;
  const points = grip ? [grip, point] : tool === "box" ? [point, point] : [point], away = event.shiftKey || event.button === 2;
  draft.steps.push((stroke = { tool, points, away, radius: Number($("radius").value) }));
}
$("picture").onpointermove = (event) => (turn = turn.then(() => move(event)));
function move(event) {
  pointer = stage.pointAt(event);
  const at = { box: 1, handle: 1, brush: stroke?.points.length }[stroke?.tool];
  if (at) stroke.points[at] = within(pointer, draft.size);
  if (at || tool === "brush") render();
}
$("picture").onpointerleave = () => ((pointer = null), render());
$("picture").onpointerup = afterTurn(() => stroke && ((stroke = null), preview()));

const objectActions = {
  rename: inTurn((id, name) => name.trim() && send("rename", { id, name }).then(refreshHeld)),
  remove: inTurn((id) => send("remove", { id }).then(draft?.id === id ? finish : refreshHeld)),
  absent: inTurn(keeping(async (id) => send("absent", { frame: await freeze(), id }).then(finish))),
  correct: inTurn(keeping((id) => {
    const pinned = freeze();
    draft = new Draft(id, held.result.size, held.result.objects.find((object) => object.id === id).mask);
    say("Mend it with clicks, the brush or Adjust, or draw it afresh with a box or a polygon. Enter accepts.");
    return pinned;
  })),
};

async function seek(position) {
  resume();
  await send("pause", { on: true });
  await send("seek", { position: Math.min(Math.max(position, 0), (state.count ?? Infinity) - 1) });
}

// From the frame on screen, which may be a frozen one.
async function step(frames) {
  const shown = held?.result.position, { position } = (await send("pause", { on: true })).state;
  return seek((shown ?? position) + frames);
}

const buttons = {
  freeze: keeping(() => {
    if (held) return resume();
    const pinned = freeze();
    held.kept = true;
    return pinned;
  }),
  hide: () => (hidden = !hidden),
  fit: () => zoom.by(0),
  "zoom-in": () => zoom.by(ZOOM_STEP),
  "zoom-out": () => zoom.by(1 / ZOOM_STEP),
  cancel() {
    if (draft?.steps.length) cancelled = { held, draft };
    return draft || ends.length ? finish() : resume();
  },
  undo,
  other: () => (draft.choice++, preview()),
  accept: () => accept().then(finish),
  reset: keeping(() => send("reset").then(finish)),
  record: () => send("record", { on: !state.recording }),
  save: keeping(async () => {
    const { frame, position } = (held ?? live).result, reply = await send("reference", { frame });
    for (const [ending, png] of [["", reply.picture_png], ["-mask", reply.mask_png]]) {
      const href = URL.createObjectURL(new Blob([bytesOf(png)], { type: "image/png" }));
      Object.assign(document.createElement("a"), { href, download: `reference-${position ?? frame}${ending}.png` }).click();
    }
    await finish();
  }),
  take: keeping(async () => {
    if (!held && live.stale) throw new Error("There is no live picture to end a take on.");
    if (!$("take-name").value.trim()) throw new Error("Give the take a name first.");
    const name = $("take-name").value, { frame, revision } = (held ?? live).result;
    await send("take", { name, frame, revision }).catch((error) => refreshHeld().then(() => Promise.reject(error)));
    resume();
    $("take-name").value = /\d$/.test(name) ? name.replace(/\d+$/, (number) => Number(number) + 1) : `take ${state.takes + 1}`;
    choose(["scale", "caliper", "handle"].includes(tool) ? "click" : tool);
    say(`Saved “${name}”. Mark the next structure.`);
  }),
  pause: () => send("pause", { on: !state.paused }),
  back: keeping(() => step(-1)),
  forward: keeping(() => step(1)),
  next: keeping(() => send("next").then(resume)),
};
for (const [id, action] of Object.entries(buttons)) $(id).onclick = inTurn(action);
for (const button of document.querySelectorAll("[data-tool]")) button.onclick = inTurn(() => choose(button.dataset.tool));
$("scrub").oninput = ({ target }) => inTurn(keeping(seek))(Number(target.value));

onkeydown = (event) => {
  const key = event.key.toLowerCase().replace("=", "+"), typing = event.target.matches("input:not([type=range]), dialog *");
  if (typing && key === "enter" && !$("calibration").open) return event.target.blur();
  if (typing || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const button = [...document.querySelectorAll("[data-key]")].find((button) => button.dataset.key === key);
  if (!button?.checkVisibility()) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) inTurn(() => button.disabled || (buttons[button.id] ?? (() => choose(button.dataset.tool)))())();
};
onresize = render;

async function pollState() {
  await send("status").then(render, () => {}); // The banner already says when segcast is gone.
  setTimeout(pollState, 250);
}

choose("click");
pollState();
follow((frame) => {
  if (frame.result?.run !== live.result?.run) (cancelled = null), resume();
  live = frame;
  if (frame.result) {
    const { frame: number, captured_at: at, run } = frame.result;
    arrivals = [...arrivals.filter((arrival) => arrival.run === run && arrival.at > at - 2 && arrival.number < number), { run, number, at }];
    const rate = (number - arrivals[0].number) / (at - arrivals[0].at), flowing = rate && !frame.stale && !state.paused;
    $("rate").textContent = flowing ? `${rate.toFixed(1)} fps` : "–";
    $("latency").textContent = flowing ? `${frame.latencyMs.toFixed(0)} ms` : "–";
    plotAreas(frame.result);
  }
  render();
});
