// The viewer's page: what the buttons, the keys and the pointer do.

import { Draft } from "./draft.js";
import { bytesOf, control, follow } from "./feed.js";
import { listObjects, plotAreas } from "./panel.js";
import { colourOf, Stage } from "./stage.js";

const HINTS = {
  click: "Click inside the structure. Shift-click or right-click what does not belong. Enter accepts.",
  box: "Drag a box around the structure. Enter accepts.",
  polygon: "Click the corners of the outline. Enter accepts.",
  curve: "Click along the line, from one end to the other. Enter accepts.",
  brush: "Drag to paint. Shift-drag or right-drag erases. Enter accepts.",
  scale: "Click two marks on the scale bar.",
  caliper: "Click on either side of a tracked structure, where its thickness matters.",
};
const NEW_COLOUR = "#ffd166";
const $ = (id) => document.getElementById(id), stage = new Stage($("picture"));

let live = {}; // The newest frame.
let held = null; // The frame that the user froze, which segcast has pinned.
let state = {}, tool, draft = null, stroke = null, ends = [], arrivals = [];

function render() {
  const { image, result } = held ?? live, stale = live.stale && !held;
  stage.draw(image, result, (object) => stale || object.id === draft?.id);
  draft?.draw(stage, draft.id ? colourOf(draft.id) : NEW_COLOUR);
  if (image) stage.line(ends, "#fff");
  const banner = live.stale || !held ? live.banner : `Frozen here on frame ${result.position ?? result.frame}; the feed goes on`;
  $("banner").hidden = !banner;
  $("banner").textContent = banner;
  $("freeze").ariaPressed = String(Boolean(held));
  $("accept").disabled = $("undo").disabled = !draft?.steps.length;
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
    await (draft ? refreshHeld() : resume());
  } finally {
    ends = [];
  }
}

const within = ([x, y], [height, width]) => [Math.min(Math.max(x, 0), width - 1), Math.min(Math.max(y, 0), height - 1)];

$("picture").oncontextmenu = (event) => event.preventDefault();
$("picture").onpointerdown = acting((event) => {
  const pinned = freeze(), { size } = held.result, point = within(stage.pointAt(event), size);
  if (tool === "scale" || tool === "caliper") return measure(point);
  draft ??= new Draft(null, size);
  const points = tool === "box" ? [point, point] : [point], away = event.shiftKey || event.button === 2;
  draft.steps.push((stroke = { tool, points, away, radius: Number($("radius").value) }));
  $("picture").setPointerCapture(event.pointerId);
  render();
  return pinned;
});
$("picture").onpointermove = (event) => {
  if (stroke?.tool !== "box" && stroke?.tool !== "brush") return;
  stroke.points[stroke.tool === "box" ? 1 : stroke.points.length] = within(stage.pointAt(event), draft.size);
  render();
};
$("picture").onpointerup = acting(() => stroke && ((stroke = null), preview()));

const objectActions = {
  rename: acting((id, name) => send("rename", { id, name }).then(refreshHeld)),
  remove: acting((id) => send("remove", { id }).then(draft?.id === id ? resume : refreshHeld)),
  absent: acting(async (id) => send("absent", { frame: await freeze(), id }).then(resume)),
  correct: acting((id) => {
    const pinned = freeze();
    draft = new Draft(id, held.result.size, held.result.objects.find((object) => object.id === id).mask);
    say("Mark it afresh, or edit its mask with the brush. Enter accepts.");
    return pinned;
  }),
};

async function seek(position) {
  resume();
  await send("pause", { on: true });
  await send("seek", { position: Math.min(Math.max(position, 0), (state.count ?? Infinity) - 1) });
}

const buttons = {
  freeze: () => (held ? resume() : freeze()),
  cancel: resume,
  undo: () => (draft.steps.pop(), preview()),
  async accept() {
    const accepted = draft, frame = await freeze();
    await preview();
    if (!accepted.mask && !accepted.curve) throw new Error("There is no mask yet: click inside the structure, or add more corners.");
    const mark = { id: accepted.id, ...(accepted.curve ? { curve: accepted.curve } : { mask: accepted.mask }) };
    if (draft !== accepted || accepted.sent) return; // A second press must not add the object twice.
    accepted.sent = true;
    await send(mark.id ? "correct" : "annotate", mark.id ? { frame, mark } : { frame, marks: [mark] }).finally(() => (accepted.sent = false));
    resume();
  },
  reset: () => send("reset").then(resume),
  record: () => send("record", { on: !state.recording }),
  async save() {
    const { frame, position } = (held ?? live).result, reply = await send("reference", { frame });
    for (const [ending, png] of [["", reply.picture_png], ["-mask", reply.mask_png]]) {
      const href = URL.createObjectURL(new Blob([bytesOf(png)], { type: "image/png" }));
      Object.assign(document.createElement("a"), { href, download: `reference-${position ?? frame}${ending}.png` }).click();
    }
  },
  async take() {
    if (!held && live.stale) throw new Error("There is no live picture to end a take on.");
    const name = $("take-name").value, { frame, revision } = (held ?? live).result;
    await send("take", { name, frame, revision }).catch((error) => refreshHeld().then(() => Promise.reject(error)));
    resume();
    $("take-name").value = /\d$/.test(name) ? name.replace(/\d+$/, (number) => Number(number) + 1) : `take ${state.takes + 1}`;
    say(`Saved “${name}”. Mark the next structure.`);
  },
  pause: () => send("pause", { on: !state.paused }),
  back: async () => seek((await send("pause", { on: true })).state.position - 1),
  forward: async () => seek((await send("pause", { on: true })).state.position + 1),
  next: () => send("next").then(resume),
};
for (const [id, action] of Object.entries(buttons)) $(id).onclick = acting(action);
for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => choose(button.dataset.tool);
$("scrub").oninput = acting(({ target }) => seek(Number(target.value)));

onkeydown = (event) => {
  const key = event.key.toLowerCase(), typing = event.target.matches("input:not([type=range]), dialog *");
  if (typing && key === "enter" && !$("calibration").open) return event.target.blur();
  if (typing || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const button = [...document.querySelectorAll("[data-key]")].find((button) => button.dataset.key === key);
  if (!button?.checkVisibility() || button.disabled) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) button.click();
};
onresize = render;

async function pollState() {
  await send("status").catch(() => {}); // The banner already says when segcast is gone.
  setTimeout(pollState, 250);
}

choose("click");
pollState();
follow((frame) => {
  if (frame.result?.run !== live.result?.run) resume();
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
