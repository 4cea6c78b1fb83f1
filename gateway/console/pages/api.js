// Calls the gateway's public API under the key that the user gave. The key lasts as long as the tab.

const KEY = "lorafleet-key";
const UNREACHABLE = "The gateway does not answer. Is it running?";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function setKey(key) {
  if (key) sessionStorage.setItem(KEY, key);
  else sessionStorage.removeItem(KEY);
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const adapterPath = (id) => `v1/adapters/${encodeURIComponent(id)}`;

/** Paths are relative, so the console works below a proxy's prefix too. Returns a Response that succeeded. */
export async function send(path, { method = "GET", query = {}, json, body, signal } = {}) {
  const given = Object.entries(query).filter(
    ([, value]) => value !== undefined && value !== null && value !== "",
  );
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  if (json) headers["Content-Type"] = "application/json";
  let response;
  try {
    const url = given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
    response = await fetch(url, { method, headers, body: json ? JSON.stringify(json) : body, signal });
  } catch (error) {
    throw signal?.aborted ? error : new ApiError(UNREACHABLE, 0);
  }
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw new ApiError(
    reply.error?.message ?? `The server answered with status ${response.status}.`,
    response.status,
  );
}

export const call = async (path, options) => (await send(path, options)).json();

/** The items of all pages of a listing. */
export async function listAll(path, query = {}) {
  const items = [];
  for (let page = { has_more: true }; page.has_more; items.push(...page.data)) {
    const next = "next_page" in page ? { page: page.next_page } : { after: page.last_id };
    page = await call(path, { query: { ...query, ...next, limit: 2000 } });
  }
  return items;
}

/** Yields the chunks of a streamed chat. */
export async function* streamChat(request, signal) {
  const json = { ...request, stream: true, stream_options: { include_usage: true } };
  const response = await send("v1/chat/completions", { method: "POST", json, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const events = (unread + piece.value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.message, chunk.error.code);
      yield chunk;
    }
  }
  throw new ApiError("The reply broke off before its end.", 0);
}

/** Runs `update` until `signal` ends it, but not while the tab is hidden. */
export async function poll(update, periodMs, signal) {
  while (!signal.aborted) {
    if (!document.hidden) await update();
    await new Promise((resolve) => setTimeout(resolve, periodMs));
  }
}
