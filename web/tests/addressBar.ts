// The little of a browser that shared/url.ts needs when it is imported. test.js loads this before every test file.
const address = new URL("http://localhost/");
const events = new EventTarget();

Object.assign(globalThis, {
  location: address,
  history: { replaceState: (_state: unknown, _title: string, hash: string) => (address.hash = hash) },
  addEventListener: events.addEventListener.bind(events),
});

/** Changes the URL as a click on a link does. The browser sends the event later, by calling the result. */
export function startNavigation(hash: string): () => void {
  address.hash = hash;
  const event = Object.assign(new Event("hashchange"), { newURL: address.href });
  return () => events.dispatchEvent(event);
}

export const navigate = (hash: string) => startNavigation(hash)();
