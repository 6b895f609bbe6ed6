// Draws the page. Captured text only ever becomes text nodes.

export const $ = (id) => document.getElementById(id);

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

export function showSummary({ summary, routes, models }) {
  const percent = (share) => (100 * share).toFixed(1);
  const rate = (it) => (it ? `${percent(it.share)}% (${percent(it.low)} to ${percent(it.high)})` : "–");
  $("labelled").textContent = `${summary.labelled} of ${summary.captured}`;
  $("precision").textContent = rate(summary.precision);
  $("clean-flagged").textContent = rate(summary.clean_flagged);
  $("skewed").hidden = !summary.is_skewed || !summary.labelled;
  for (const [select, names] of [[$("filter").route, routes], [$("filter").model, models]]) {
    const known = [...select.options].map((option) => option.value);
    select.append(...names.filter((name) => !known.includes(name)).map((name) => new Option(name, name)));
  }
}

export function showQueue(items, matching, current, open) {
  $("matching").textContent = matching === 1 ? "1 answer matches." : `${matching} answers match.`;
  const rows = items.map((item) => {
    const button = element(
      "button",
      { ariaCurrent: item === current, title: new Date(item.time * 1000).toLocaleString(), onclick: () => open(item) },
      element("span", { className: item.is_flagged ? "flagged" : "" }, item.risk.toFixed(2)),
      element("bdi", {}, item.route),
      element("small", {}, { true: "clean", false: "wrong", null: "" }[item.is_clean]),
    );
    // One stop of the Tab key is enough, since j and k move through the queue.
    button.tabIndex = item === current ? 0 : -1;
    return element("li", {}, button);
  });
  $("queue").replaceChildren(...rows);
  $("queue").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

export function showNothing() {
  for (const id of ["origin", "status", "answer", "details", "evidence"]) $(id).replaceChildren();
}

export function showCapture(capture, draft, pick) {
  const span = draft.spans[draft.current];
  const label = capture.review ?? capture.feedback;
  const source = capture.review ? "Saved" : "From feedback";
  $("origin").textContent = [capture.route, capture.report.model, capture.request_id].filter(Boolean).join(" · ");
  $("status").textContent = label ? `${source}: ${label.length ? "wrong" : "clean"}` : "Not labelled";
  $("details").textContent = details(capture, span).filter(Boolean).join("\n");
  showAnswer([...capture.answer], draft, pick);
  showEvidence(capture, span?.evidence);
}

// The part of the answer that is selected with the mouse, if any.
export function selectedRange() {
  const selection = getSelection();
  const range = selection.isCollapsed ? null : selection.getRangeAt(0);
  if (!range || !$("answer").contains(range.commonAncestorContainer)) return undefined;
  const before = new Range();
  before.setStart($("answer"), 0);
  before.setEnd(range.startContainer, range.startOffset);
  const start = [...before.toString()].length;
  return { start, end: start + [...range.toString()].length };
}

function details({ report, shadow_report: shadow }, span) {
  const kind = span?.kind?.replace("SPAN_KIND_", ", ").toLowerCase() ?? "";
  const quoted = shadow?.spans.map((flag) => `“${flag.text}”`).join(", ");
  return [
    span?.score && `This flag scores ${span.score.toFixed(2)}${kind}.`,
    report.reason && `Not checked in full: ${report.reason}.`,
    shadow && `The shadow ${shadow.model} flags ${quoted || "nothing"}.`,
  ];
}

function showAnswer(characters, { spans, current }, pick) {
  const cuts = [...new Set([0, characters.length, ...spans.flatMap((span) => [span.start, span.end])])];
  const pieces = cuts.sort((a, b) => a - b).slice(1).map((end, at) => {
    const text = characters.slice(cuts[at], end).join("");
    const covers = (span) => span && span.start <= cuts[at] && end <= span.end;
    const index = covers(spans[current]) ? current : spans.findIndex(covers);
    if (index < 0) return text;
    const style = { undecided: "", accepted: "settled", rejected: "rejected" }[spans[index].state];
    const className = `flag ${style} ${index === current ? "current" : ""}`;
    return element("mark", { className, onclick: () => getSelection().isCollapsed && pick(index) }, text);
  });
  $("answer").replaceChildren(...pieces);
  $("answer").querySelector(".current")?.scrollIntoView({ block: "nearest" });
}

function showEvidence({ context, prompt }, evidence) {
  const entries = [...context, prompt].flatMap((text, index) => {
    const isPrompt = index === context.length;
    let parts = [text];
    if (evidence && (evidence.context ?? context.length) === index) {
      const characters = [...text];
      const cut = (start, end) => characters.slice(start, end).join("");
      const { start, end } = evidence;
      parts = [cut(0, start), element("mark", {}, cut(start, end)), cut(end)];
    }
    const title = element("h2", {}, isPrompt ? "Prompt" : `Context ${index + 1}`);
    return text ? [title, element("p", { dir: "auto" }, ...parts)] : [];
  });
  $("evidence").replaceChildren(...entries);
  $("evidence").querySelector("mark")?.scrollIntoView({ block: "center" });
}
