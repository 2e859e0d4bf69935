// The viewer's page: it follows the feed, and asks how the run stands.

import "./keys.js";
import "./status.js";
import "./timeline.js";
import { noteNewRun } from "./clips.js";
import { desk, refreshHeld, resume, send } from "./desk.js";
import { follow } from "./feed.js";
import { painters, render, say } from "./page.js";
import { plotAreas } from "./panel.js";
import { paintPicture } from "./picture.js";

const POLL_MS = 250;

async function poll() {
  try {
    const tracking = desk.state?.progress;
    const { state } = await send("status");
    if (tracking) await refreshHeld();
    if (state?.reviewable && desk.live.result) desk.lanes = (await send("timeline")).lanes ?? [];
    render();
  } catch {
    // The banner says when segcast is gone.
  }
  setTimeout(poll, POLL_MS);
}

painters.push(paintPicture); // Last, since the others may change its size.
window.onresize = render;
resume();
poll();
follow((frame) => {
  const before = desk.live;
  desk.live = frame;
  if (frame.result?.run !== before.result?.run) {
    Object.assign(desk, { cancelled: null, lanes: [] });
    noteNewRun();
    resume();
  } else if (before.stale && !frame.stale) say();
  if (frame.result) plotAreas(frame.result, desk.state?.paused);
  render();
});
