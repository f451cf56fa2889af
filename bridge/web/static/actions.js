// Runs what an operator asks for, and says how it is going and how it ended.

import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { button, withCode } from "./parts.js";

const NOTICE_MS = 8000;
const underWay = new Set();

export const notices = h("div", { id: "notices", role: "status" });

// `action` returns the text to show when it is done, or nothing if the user declined. It is given these:
// - `ask(question)`, which is `confirmed` from `dialog.js`, and declines by itself if the user has left the view;
// - `report(text)`, which shows progress and a Stop button, and `stopped()`, which says whether that was pressed.
// While an action is under way, another with the same `name` is ignored.
export async function perform(name, action) {
  if (underWay.has(name)) return;
  underWay.add(name);
  for (const old of notices.querySelectorAll(".ended")) old.remove();
  const text = h("span", {}, "Working…"), notice = notices.appendChild(h("p", {}, text));
  const stop = button("Stop", () => (stop.disabled = true));
  const view = location.hash;

  async function ask(question) {
    notice.hidden = true;
    const agreed = location.hash === view && (await confirmed(question));
    notice.hidden = !agreed;
    return agreed;
  }

  function report(progress) {
    text.textContent = progress;
    if (!stop.isConnected) notice.append(stop);
  }

  try {
    text.textContent = (await action({ ask, report, stopped: () => stop.disabled })) ?? "";
    setTimeout(() => notice.remove(), NOTICE_MS);
  } catch (error) {
    text.replaceChildren(...withCode(`${error.uncertain ? "That may not have worked" : "That did not work"}: ${error.message}.`));
    notice.classList.add("failed");
    notice.append(button("Dismiss", () => notice.remove()));
  }
  stop.remove();
  notice.classList.add("ended");
  underWay.delete(name);
  dispatchEvent(new Event("acted"));
}
