// Requests to the hub, and who is signed in.
import { signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";
import { apiUrl } from "../shared/api";
import type { Page, Session } from "./types";

export type Query = Record<string, string | number | undefined>;

/** Undefined until the hub has said; null when signed out. */
export const session = signal<Session | null | undefined>(undefined);
/** Rises with each change that this page makes, so that all that it shows is fetched again. */
const changes = signal(0);

const REFRESH_MS = 4000;
const WHILE_BUSY_MS = 400;
const LARGEST_PAGE = 500;

export const pathOf = (...parts: string[]) => parts.map(encodeURIComponent).join("/");

class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export async function call<T>(method: string, path: string, body?: unknown): Promise<T> {
  const response = await fetch(`/api/v1/${path}`, {
    method,
    body: body === undefined ? undefined : JSON.stringify(body),
    headers: { "Content-Type": "application/json", "X-CSRF-Token": session.peek()?.csrf_token ?? "" },
  }).catch(() => {
    throw new Error("The hub cannot be reached.");
  });
  const reply = await response.json().catch(() => null);
  if (response.status === 401) session.value = null;
  if (!response.ok)
    throw new Refusal(reply?.detail ?? `The hub answered with status ${response.status}.`, response.status);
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
      if (first || !document.hidden) {
        try {
          const data = await load();
          if (current) setResult({ path, data });
          if (isBusy?.(data)) pause = WHILE_BUSY_MS;
        } catch (error) {
          // In an outage the last data is better than none. After a refusal it is wrong.
          const isGone = error instanceof Refusal && error.status < 500;
          const kept = (old: typeof result) => (isGone || old.path !== path ? undefined : old.data);
          if (current) setResult((old) => ({ path, data: kept(old), error: (error as Error).message }));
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
