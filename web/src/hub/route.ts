// The console's route is kept in the URL, as `#/workspace/section/name?filter=value`.
import { computed, signal } from "@preact/signals";
import { apiUrl } from "../shared/api";
import type { Param } from "../shared/url";
import { pathOf } from "./api";

/** Stands in for the workspace on pages that belong to none. No workspace can have this name. */
export const GLOBAL = "-";

const hash = signal(location.hash);
addEventListener("hashchange", () => {
  hash.value = location.hash;
  scrollTo(0, 0);
});

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const route = computed(() => {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(hash.value) ?? [];
  return { path, parts: path.split("/").filter(Boolean).map(decoded), query: new URLSearchParams(query) };
});

export const link = (parts: string[], query: Record<string, string> = {}) => apiUrl(`#/${pathOf(...parts)}`, query);

export function go(parts: string[]): void {
  location.hash = link(parts);
}

/** A filter in the URL. Changing any but the page itself goes back to the first page. */
export function filter(name: string): Param<string> {
  return {
    get value() {
      return route.value.query.get(name) ?? "";
    },
    set value(value: string) {
      const query = new URLSearchParams(route.peek().query);
      query.delete("page");
      if (value) query.set(name, value);
      else query.delete(name);
      hash.value = apiUrl(`#/${route.peek().path}`, Object.fromEntries(query));
      try {
        history.replaceState(null, "", hash.peek());
      } catch {
        // Safari rate-limits history updates, which typing can exceed. The page itself is still correct.
      }
    },
  };
}

/** The named filters that are set, for a request. */
export function filters(...names: string[]): Record<string, string> {
  return Object.fromEntries([...route.value.query].filter(([name, value]) => value && names.includes(name)));
}
