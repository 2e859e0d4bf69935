// Leads to the end of systole, where a second tracing settles the ejection fraction.

/** @import { TrackedObject } from "./wire.js" */
import { bytesOf } from "./feed.js";
import { acceptMarkThen, correct } from "./marking.js";
import { setHint, userAction } from "./page.js";
import { send, ui } from "./state.js";
import { seek } from "./transport.js";

// A live feed has gone on since that frame, but segcast still holds its picture for a moment.
async function freezeOn(frame) {
  const pinned = send("reference", { frame });
  const { result, picture_png: png } = await pinned;
  ui.frozen = { image: await createImageBitmap(new Blob([bytesOf(png)])), result, pinned };
}

export const traceSystole = userAction(
  acceptMarkThen(async (/** @type {TrackedObject} */ object) => {
    const { heart } = ui.live.result?.objects.find(({ id }) => id === object.id) ?? object;
    const frame = heart?.trace_at ?? object.heart?.trace_at ?? 0;
    await (ui.state?.reviewable ? seek(frame % (ui.state.count ?? Infinity)) : freezeOn(frame));
    await correct(object);
    setHint("This is the end of systole. Trace the cavity with Polygon, or mend it with Adjust. Enter accepts.");
  }),
);
