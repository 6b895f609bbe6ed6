import { examples } from "./examples.js";

const byId = (id) => document.getElementById(id);
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

let language = "";
// The request whose answer is shown, and the means to cancel its call.
let shown = null;
// Until the slider is moved, the model's own threshold holds.
let threshold;
let running = new AbortController();

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Offsets are in UTF-8 bytes, which JavaScript's strings are not.
function draw(text, spans, scoredBytes) {
  const bytes = encoder.encode(text);
  const slice = (start, end) => decoder.decode(bytes.subarray(start, end));
  const parts = document.createDocumentFragment();
  let end = 0;
  for (const span of spans) {
    const mark = element("mark", span.text, span.settled ? "flag settled" : "flag");
    mark.dataset.score = `${span.score.toFixed(2)} ${span.settled ? "settled" : "provisional"}`;
    mark.tabIndex = 0;
    parts.append(slice(end, span.start_byte), mark);
    end = span.end_byte;
  }
  const scored = Math.max(end, scoredBytes);
  parts.append(slice(end, scored), element("span", slice(scored), "unscored"));
  byId("output").replaceChildren(parts);
}

function explain({ text, kind, evidence }) {
  const item = element("li", "");
  item.append(element("bdi", text), element("small", kind?.replace("SPAN_KIND_", "").toLowerCase() ?? ""));
  if (evidence) item.append(Object.assign(element("blockquote", evidence.text), { dir: "auto" }));
  return item;
}

function summarize(report, spans) {
  const explained = spans.filter((span) => span.settled && (span.kind || span.evidence));
  byId("explanations").replaceChildren(...explained.map(explain));
  if (threshold === undefined) {
    byId("threshold").value = report.threshold;
    showThreshold();
  }
  byId("count").textContent = spans.length;
  byId("risk").textContent = report.risk.toFixed(2);
  byId("model").textContent = report.model;
  const guesses = report.closed_book ? "There is no context, so the flags are guesses." : "";
  byId("notice").textContent = report.reason ? `Not fully checked: ${report.reason}.` : guesses;
}

async function post(path, signal) {
  const token = byId("token").value.trim();
  const response = await fetch(path, {
    method: "POST",
    headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
    body: JSON.stringify({ ...shown, threshold, evidence: true }),
    signal,
  });
  if (response.status === 401) byId("access").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const whole = (rest + read.value).split("\n");
    rest = whole.pop();
    yield* whole.map((line) => JSON.parse(line));
  }
}

async function replay(signal) {
  let [text, spans, scoredBytes, sentBytes] = ["", [], 0, 0];
  const [waiting, lags] = [[], []];
  draw(text, spans, scoredBytes);
  for (const id of ["count", "risk", "lag"]) byId(id).textContent = "–";
  for await (const { chunk, report, error } of lines(await post("playground/replay", signal))) {
    if (error) throw new Error(error.message);
    if (report) {
      spans = [...spans.filter((span) => span.settled && !report.done), ...report.spans];
      scoredBytes = report.scored_bytes;
      while (waiting[0]?.bytes <= report.received_bytes) lags.push(performance.now() - waiting.shift().time);
      lags.sort((a, b) => a - b);
      if (lags.length) byId("lag").textContent = `${Math.round(lags[lags.length >> 1])} ms`;
      summarize(report, spans);
    } else {
      text += chunk;
      sentBytes += encoder.encode(chunk).length;
      waiting.push({ bytes: sentBytes, time: performance.now() });
    }
    draw(text, spans, scoredBytes);
    if (report?.done) return;
  }
  throw new Error("the stream ended early");
}

async function recheck(signal) {
  const report = await (await post("v1/check", signal)).json();
  draw(shown.answer, report.spans, report.scored_bytes);
  summarize(report, report.spans);
}

async function run(call) {
  running.abort();
  const { signal } = (running = new AbortController());
  byId("status").textContent = "Checking…";
  byId("notice").textContent = "";
  byId("explanations").replaceChildren();
  try {
    await call(signal);
    byId("status").textContent = "Done";
  } catch (error) {
    if (signal.aborted) return;
    byId("status").textContent = "Failed";
    byId("notice").textContent = `Not checked: ${error.message}.`;
  }
}

function choose(example) {
  for (const id of ["context", "question", "answer"]) byId(id).value = example[id];
  press(example);
}

function press(example) {
  language = example?.language ?? "";
  for (const button of byId("examples").children) button.ariaPressed = button.lang === language;
}

function showThreshold() {
  byId("threshold-value").value = byId("threshold").valueAsNumber.toFixed(2);
}

for (const example of examples) {
  const button = Object.assign(element("button", example.name), { lang: example.language });
  button.addEventListener("click", () => choose(example));
  byId("examples").append(button);
}
byId("answer").addEventListener("input", () => press(null));
byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  const [context, prompt, answer] = ["context", "question", "answer"].map((id) => byId(id).value);
  shown = { context: [context], prompt, answer, language };
  run(replay);
});
byId("threshold").addEventListener("input", () => {
  threshold = byId("threshold").valueAsNumber;
  showThreshold();
});
byId("threshold").addEventListener("change", () => shown && run(recheck));
choose(examples[0]);
showThreshold();
