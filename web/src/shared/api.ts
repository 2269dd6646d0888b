// Requests to the server that the page came from. Paths are relative, so any prefix or proxy works.
import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";

type Query = Record<string, string | number | undefined>;

/** The server could not be reached, or is not ready. Trying again may help. */
export class OutageError extends Error {}

export function apiUrl(path: string, query: Query = {}): string {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

export async function request(url: string, init?: RequestInit): Promise<Response> {
  const response = await fetch(url, init).catch(() => {
    throw new OutageError("The server cannot be reached.");
  });
  if (response.ok) return response;
  const isFromStepsight = response.headers.get("content-type")?.startsWith("text/plain");
  const message = isFromStepsight ? await response.text() : `The server answered with status ${response.status}.`;
  throw response.status > 500 ? new OutageError(message) : new Error(message);
}

export async function getJson<T>(path: string, query?: Query): Promise<T> {
  return (await request(apiUrl(path, query))).json();
}

export function post(path: string, body: unknown): Promise<Response> {
  return request(path, { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
}

/** Whether what is being rendered is on or near the screen. Cards provide it. */
export const InView = createContext(true);

export interface Loaded<T> {
  /** Keeps the previous key's data until the new data arrives, so that nothing flickers. */
  data?: T;
  error?: string;
  pending: boolean;
}

const RETRY_MS = 3000;

/** Calls `load` whenever `key` changes while in view, with one call in flight at most. A null key loads nothing. */
export function useLoaded<T>(key: string | null, load: () => Promise<T>): Loaded<T> {
  const inView = useContext(InView);
  const [result, setResult] = useState<{ key?: string; data?: T; error?: string; outage?: boolean }>({});
  const busy = useRef(false);
  const pending = key !== null && key !== result.key;
  useEffect(() => {
    if (!pending || !inView || busy.current) return;
    busy.current = true;
    load()
      .then(
        (data) => ({ key, data }),
        (error: Error) => ({ key, error: error.message, outage: error instanceof OutageError }),
      )
      .then((next) => {
        busy.current = false;
        setResult(next);
      });
  });
  useEffect(() => {
    if (!result.outage) return;
    const timer = setTimeout(() => setResult({ error: result.error }), RETRY_MS);
    return () => clearTimeout(timer);
  }, [result]);
  return { data: result.data, error: result.error, pending };
}

export function saveFile(content: Blob, name: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(content);
  link.download = name.replace(/[^\p{L}\p{N}._-]+/gu, "_").slice(-150);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}
