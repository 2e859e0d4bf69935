// HTTP calls to the viewer's server: long polling for frames, and control requests.

/** @import { Frame, Reply } from "./wire.js" */

const STALE_S = 1.5; // Three missed heartbeats.
const BANNERS = { frozen: "The feed is frozen", disconnected: "The feed is disconnected", ended: "The feed has ended" };
const SILENT = "No news from segcast: the picture is stale. This page goes on when segcast is back";
const STOPPED = "segcast has stopped. Start it again, and open the new address that it prints";

export const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

function bannerOf(result, silent) {
  if (!result) return "Waiting for the feed";
  if (result.error) return `The run failed: ${result.error}`;
  return silent && result.feed !== "ended" ? SILENT : BANNERS[result.feed];
}

// Calls back with a picture and its own result. `stale` says that the masks no longer describe the patient.
export async function followFeed(/** @type {(frame: Frame) => void} */ show) {
  let number = 0;
  let frame = /** @type {Frame} */ ({});
  for (;;) {
    try {
      const update = await (await fetch(`after/${number}`, { signal: AbortSignal.timeout(1000 * STALE_S) })).json();
      const { result, jpeg, pace } = update;
      const silent = update.silent_s > STALE_S;
      const image = jpeg ? await createImageBitmap(new Blob([bytesOf(jpeg)])) : frame.image;
      const stale = silent || ["disconnected", "ended"].includes(result?.feed);
      frame = { image, result, banner: bannerOf(result, silent), stale, pace, reachable: true };
      number = update.number;
    } catch (error) {
      const slow = /** @type {Error} */ (error).name === "TimeoutError";
      const banner = frame.result?.error ? frame.banner : slow ? SILENT : STOPPED;
      frame = { ...frame, banner, stale: true, reachable: false };
      show(frame);
      await new Promise((resolve) => setTimeout(resolve, 500));
    }
    show(frame);
  }
}

/** @returns {Promise<Reply>} */
export async function control(op, fields) {
  const body = JSON.stringify({ op, ...fields });
  const response = await fetch("control", { method: "POST", body }).catch(() => Promise.reject(new Error(STOPPED)));
  const reply = response.ok ? await response.json() : { error: "That mark is too intricate to send." };
  if (reply.error) throw new Error(reply.error);
  return reply;
}
