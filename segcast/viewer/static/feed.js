// The page's line to its server: frames in, control requests out.

const STALE_S = 1.5; // Three missed heartbeats.
const BANNERS = { frozen: "The feed is frozen", disconnected: "The feed is disconnected", ended: "The feed has ended" };

export const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

// Calls back with a picture and its own result. `stale` says that the masks no longer describe the patient.
export async function follow(show) {
  let number = 0, frame = {};
  for (;;) {
    try {
      const update = await (await fetch(`after/${number}`, { signal: AbortSignal.timeout(1000 * STALE_S) })).json();
      const { result, jpeg } = update, silent = update.silent_s > STALE_S;
      const image = jpeg ? await createImageBitmap(new Blob([bytesOf(jpeg)])) : frame.image;
      const news = result?.error ? `The run failed: ${result.error}` : BANNERS[result?.feed];
      const banner = !result ? "Waiting for the feed" : silent && result.feed !== "ended" ? "No news from segcast: the picture is stale" : news;
      const stale = silent || ["disconnected", "ended"].includes(result?.feed);
      frame = { image, result, banner, stale, latencyMs: update.latency_ms };
      number = update.number;
    } catch {
      frame = { ...frame, banner: "segcast has stopped: the picture is stale", stale: true };
      show(frame);
      await new Promise((resume) => setTimeout(resume, 500));
    }
    show(frame);
  }
}

export async function control(op, fields = {}) {
  const reply = await (await fetch("control", { method: "POST", body: JSON.stringify({ op, ...fields }) })).json();
  if (reply.error) throw new Error(reply.error);
  return reply;
}
