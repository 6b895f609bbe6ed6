// Turns keys and clicks into changes of the draft, and saves those.

import * as api from "./api.js";
import { add, decide, draftOf, labelOf, markClean, move, wordsOf } from "./draft.js";
import { $, selectedRange, showCapture, showNothing, showQueue, showSummary } from "./view.js";

let items = [];
let matching = 0;
// The queue's item, its capture, that one's words and the draft.
let open = null;
const history = [];
let pending = Promise.resolve();

// Actions run one after another, so that fast typing never labels the wrong answer.
function run(action) {
  pending = pending.then(async () => {
    try {
      await action();
      $("notice").textContent = "";
    } catch (error) {
      $("notice").textContent = error.message;
      $("access").hidden = error.status !== 401;
      if (error.status === 401) $("token").focus();
    }
    showQueue(items, matching, open?.item, (item) => run(() => show(item)));
    if (open?.capture) showCapture(open.capture, open.draft, (index) => run(() => (open.draft.current = index)));
    else showNothing();
  });
}

const filter = () => Object.fromEntries([...new FormData($("filter"))].filter(([, value]) => value));

async function reload() {
  const queue = await api.queue(filter());
  ({ items, matching } = queue);
  open = null;
  showSummary(queue);
  if (items.length) await show(items[0]);
}

async function show(item) {
  // If the capture has been deleted meanwhile, j and k still go on from here.
  open = { item };
  const capture = await api.capture(item.number);
  open = { item, capture, words: wordsOf(capture.answer), draft: draftOf(capture) };
  $("evidence").scrollTop = $("answer").scrollTop = 0;
}

async function step(by) {
  const index = items.indexOf(open?.item) + by;
  if (index === items.length && index > 0) {
    items.push(...(await api.queue({ ...filter(), before: items.at(-1).number })).items);
  }
  if (items[index]) await show(items[index]);
}

function pick(by) {
  const count = open?.draft?.spans.length;
  if (count) open.draft.current = (open.draft.current + by + count) % count;
}

// The page shows a state only once the server has stored it.
async function commit(state) {
  const { item, capture } = state;
  await api.label(item.number, capture.review);
  open = state;
  const label = capture.review ?? capture.feedback;
  item.is_clean = label && !label.length;
}

async function edit(change) {
  if (!open?.capture) return;
  const [before, draft] = [open, structuredClone(open.draft)];
  if (!change(draft, open.words)) return;
  await commit({ ...open, draft, capture: { ...open.capture, review: labelOf(draft) } });
  history.push(before);
  refreshSummary();
}

async function undo() {
  if (!history.length) return;
  await commit(history.at(-1));
  history.pop();
  refreshSummary();
}

// A large store takes a while to sum up, so it waits for a pause in the typing.
let summaryTimer;
function refreshSummary() {
  clearTimeout(summaryTimer);
  const refresh = () => api.queue(filter()).then(showSummary, (error) => ($("notice").textContent = error.message));
  summaryTimer = setTimeout(refresh, 300);
}

const moving = (edges, by) => () => edit((draft, words) => move(draft, words, edges, by));

const KEYS = new Map(Object.entries({
  a: () => edit((draft) => decide(draft, "accepted")),
  r: () => edit((draft) => decide(draft, "rejected")),
  s: () => edit((draft, words) => add(draft, words, selectedRange())),
  c: () => edit(markClean).then(() => step(1)),
  u: undo,
  j: () => step(1),
  k: () => step(-1),
  n: () => pick(1),
  p: () => pick(-1),
  h: moving(["start", "end"], -1),
  l: moving(["start", "end"], 1),
  arrowleft: moving(["end"], -1),
  arrowright: moving(["end"], 1),
  "shift arrowleft": moving(["start"], -1),
  "shift arrowright": moving(["start"], 1),
}));

addEventListener("keydown", (event) => {
  if (event.key === "Escape") event.target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const action = KEYS.get(`${event.shiftKey ? "shift " : ""}${event.key.toLowerCase()}`);
  if (!action) return;
  event.preventDefault();
  run(action);
});

for (const button of $("actions").children) {
  // A press would clear the selected text.
  button.onmousedown = (event) => event.preventDefault();
  button.onclick = () => run(KEYS.get(button.dataset.key));
}

$("filter").onchange = () => run(reload);
$("filter").onsubmit = (event) => event.preventDefault();
$("access").onsubmit = (event) => {
  event.preventDefault();
  api.setToken($("token").value);
  $("token").blur();
  $("access").hidden = true;
  run(reload);
};

run(reload);
