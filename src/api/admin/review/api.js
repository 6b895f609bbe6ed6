// The server's routes. The token lives only as long as the page.

let token = "";

export const setToken = (text) => (token = text.trim());

async function call(path, options = {}) {
  const headers = { "content-type": "application/json", authorization: `Bearer ${token}` };
  const response = await fetch(`review/${path}`, { ...options, headers });
  if (response.ok) return response.status === 204 ? null : response.json();
  const isJson = response.headers.get("content-type") === "application/json";
  const message = isJson ? (await response.json()).error.message : await response.text();
  throw Object.assign(new Error(message), { status: response.status });
}

export const queue = (filter) => call(`queue?${new URLSearchParams(filter)}`);

export const capture = (number) => call(`captures/${number}`);

// `null` takes the label back.
export const label = (number, spans) =>
  call(`captures/${number}/label`, { method: "PUT", body: JSON.stringify({ spans }) });
