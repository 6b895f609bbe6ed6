// The label that a reviewer is making for one answer. Offsets are in code points.

// Each span is undecided, accepted or rejected.
export function draftOf(capture) {
  const flags = capture.report.spans;
  const label = capture.review ?? capture.feedback;
  const overlap = (a) => (b) => a.start < b.end && b.start < a.end;
  const decided = label && [
    ...label.map((span) => ({ ...flags.find(overlap(span)), ...span, state: "accepted" })),
    ...flags.filter((flag) => !label.some(overlap(flag))).map((flag) => ({ ...flag, state: "rejected" })),
  ];
  const spans = decided ?? flags.map((flag) => ({ ...flag, state: "undecided" }));
  return { spans: spans.sort((a, b) => a.start - b.start), current: 0 };
}

// `null` while a flag is undecided.
export function labelOf({ spans }) {
  if (spans.some((span) => span.state === "undecided")) return null;
  return spans.filter((span) => span.state === "accepted").map(({ start, end }) => ({ start, end }));
}

export function wordsOf(answer) {
  const words = [];
  let start = 0;
  for (const { segment } of new Intl.Segmenter(undefined, { granularity: "word" }).segment(answer)) {
    const end = start + [...segment].length;
    if (segment.trim()) words.push({ start, end });
    start = end;
  }
  return words;
}

// The rest change the draft, and return whether they could.

export function decide(draft, state) {
  if (!draft.spans.length) return false;
  draft.spans[draft.current].state = state;
  const next = draft.spans.findIndex((span) => span.state === "undecided");
  if (next >= 0) draft.current = next;
  return true;
}

export function markClean(draft) {
  for (const span of draft.spans) span.state = "rejected";
  return true;
}

// Without a range, it takes the first word that is in no span.
export function add(draft, words, range) {
  const isFree = (word) => !draft.spans.some((span) => span.start < word.end && word.start < span.end);
  range ??= words.find(isFree);
  if (!range) return false;
  const span = { ...range, state: "accepted" };
  draft.spans = [...draft.spans, span].sort((a, b) => a.start - b.start);
  draft.current = draft.spans.indexOf(span);
  return true;
}

// Moves the current span's `edges` by one word, forward if `step` is 1.
export function move(draft, words, edges, step) {
  const span = draft.spans[draft.current];
  if (!span) return false;
  const moved = { ...span };
  for (const edge of edges) {
    const isBeyond = (word) => (word[edge] - span[edge]) * step > 0;
    moved[edge] = (step > 0 ? words.find(isBeyond) : words.findLast(isBeyond))?.[edge];
  }
  if (!(moved.start < moved.end)) return false;
  Object.assign(span, moved);
  return true;
}
