// Requests to the hub, and who is signed in.
import { batch, signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";
import { apiUrl } from "../shared/api";
import { settling } from "./clicks";
import type { PageUserView, SessionView } from "./types";

/** One page of a list. OpenAPI has no generics, so the schema has a copy of it for each kind of item. */
export type Page<T> = Omit<PageUserView, "items"> & { items: T[] };
export type Query = Record<string, string | number | undefined>;

/** Undefined until the hub has answered, and null when signed out. */
export const session = signal<SessionView | null | undefined>(undefined);
/** Whether the session expired while a page was open. The page keeps its forms until the next sign-in. */
export const sessionExpired = signal(false);
/** Incremented by each change that this page makes, so that all its data is fetched again. */
const changes = signal(0);

export const REFRESH_MS = 4000;
const WHILE_BUSY_MS = 400;
const LARGEST_PAGE = 500;

export const pathOf = (...parts: string[]) => parts.map(encodeURIComponent).join("/");

class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

async function send(method: string, path: string, body?: unknown) {
  const response = await fetch(`/api/v1/${path}`, {
    method,
    body: body === undefined ? undefined : JSON.stringify(body),
    headers: { "Content-Type": "application/json", "X-CSRF-Token": session.peek()?.csrf_token ?? "" },
  }).catch(() => {
    throw new Error("The hub cannot be reached.");
  });
  return { ok: response.ok, status: response.status, reply: await response.json().catch(() => null) };
}

export function signedIn(next: SessionView): void {
  if (!sessionExpired.peek() && JSON.stringify(next) === JSON.stringify(session.peek())) return;
  batch(() => {
    session.value = next;
    sessionExpired.value = false;
    changes.value++;
  });
}

function signedOut(): void {
  if (session.peek()) sessionExpired.value = true;
  else session.value = null;
}

/** Tabs share one cookie, so another may have signed in or out. */
export async function checkSession(): Promise<void> {
  const answer = await send("GET", "session").catch(() => null);
  if (answer?.ok) signedIn(answer.reply);
  else if (answer?.status === 401) signedOut();
}

/** A sign-in in another tab invalidates our CSRF token. Retry the request, but never as a different user. */
async function change(method: string, path: string, body?: unknown) {
  const before = session.peek();
  const answer = await send(method, path, body);
  if (answer.status !== 403 || !before) return answer;
  await checkSession();
  const now = session.peek();
  return now?.user.name === before.user.name && now.csrf_token !== before.csrf_token
    ? send(method, path, body)
    : answer;
}

export async function call<T>(method: string, path: string, body?: unknown): Promise<T> {
  const before = session.peek();
  const { ok, status, reply } = await (method === "GET" ? send(method, path) : settling(change(method, path, body)));
  if (status === 401 && session.peek() === before) signedOut();
  if (status === 401 && path !== "session")
    throw new ApiError("You were signed out, so nothing was changed. Try again.", status);
  if (!ok) throw new ApiError(reply?.message ?? reply?.detail ?? `The hub answered with status ${status}.`, status);
  if (method !== "GET") changes.value++;
  return reply;
}

async function everyPage<T>(path: string): Promise<T[]> {
  const items: T[] = [];
  for (let page = 1; ; page++) {
    const reply = await call<Page<T>>("GET", apiUrl(path, { page, page_size: LARGEST_PAGE }));
    items.push(...reply.items);
    if (page * LARGEST_PAGE >= reply.total) return items;
  }
}

export interface Fetched<T> {
  data?: T;
  error?: string;
}

function useRefreshed<T>(path: string, query: string, load: () => Promise<T>, isBusy?: (data: T) => boolean) {
  const [result, setResult] = useState<Fetched<T> & { path?: string }>({});
  useEffect(() => {
    let timer: number | undefined;
    let current = true;
    const refresh = async (first: boolean) => {
      let pause = REFRESH_MS;
      if (first || !(document.hidden || sessionExpired.peek())) {
        try {
          const data = await load();
          if (current) setResult({ path, data });
          if (isBusy?.(data)) pause = WHILE_BUSY_MS;
        } catch (error) {
          // Keep the old data during an outage, but not after a 4xx, which means that it is wrong.
          const status = error instanceof ApiError ? error.status : 503;
          const isGone = status < 500;
          const kept = (old: typeof result) => (isGone || old.path !== path ? undefined : old.data);
          // A 401 shows the sign-in form instead, and the data is fetched again after the sign-in.
          if (current && status !== 401)
            setResult((old) => ({ path, data: kept(old), error: (error as Error).message }));
        }
      }
      if (current) timer = setTimeout(() => refresh(false), pause);
    };
    refresh(true);
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, [path, query, changes.value]);
  return result.path === path ? result : {};
}

/** Kept up to date while the tab is visible; more often while `isBusy`. A new query keeps the old data meanwhile. */
export function useFetched<T>(path: string, query: Query = {}, isBusy?: (data: T) => boolean): Fetched<T> {
  const url = apiUrl(path, query);
  return useRefreshed(path, url, () => call<T>("GET", url), isBusy);
}

export function useEvery<T>(path: string): Fetched<T[]> {
  return useRefreshed(path, "", () => everyPage<T>(path));
}
