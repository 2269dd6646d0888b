// Containers and placeholders: cards, banners, dialogs, and empty and loading states.
import { Component, type ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { InView, type Loaded } from "./api";
import { IconButton } from "./controls";
import { useInView } from "./hooks";
import { Icon } from "./Icon";

export type Level = "restart" | "info" | "warning" | "error";

export function Banner({ level, children }: { level: Level; children: ComponentChildren }) {
  return (
    <div class={`banner ${level}`} role={level === "error" ? "alert" : "status"}>
      <Icon name={level} />
      <div>{children}</div>
    </div>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

/** Shows loaded data through `children`, or why there is none. */
export function Await<T>({ loaded, children }: { loaded: Loaded<T>; children: (data: T) => ComponentChildren }) {
  if (loaded.error !== undefined) return <Banner level="error">{loaded.error}</Banner>;
  if (loaded.data === undefined) return <div class="placeholder" aria-busy="true" />;
  return <>{children(loaded.data)}</>;
}

/** Keeps a fault in one card or page from blanking the rest. */
export class Boundary extends Component<{ children: ComponentChildren }, { error?: unknown }> {
  componentDidCatch(error: unknown) {
    console.error(error);
    this.setState({ error });
  }

  render() {
    if (this.state.error === undefined) return this.props.children;
    return <Banner level="error">Stepsight could not draw this, which is a bug: {String(this.state.error)}</Banner>;
  }
}

interface CardProps {
  title: string;
  subtitle?: ComponentChildren;
  /** Shown on hovering over the title. */
  description?: string;
  actions?: ComponentChildren;
  wide?: boolean;
  children: ComponentChildren;
}

/** A card renders its content only once it nears the screen, and `useLoaded` in it pauses while it is off screen. */
export function Card({ title, subtitle, description, actions, wide, children }: CardProps) {
  const card = useRef<HTMLElement>(null);
  const inView = useInView(card);
  const seen = useRef(false);
  seen.current ||= inView;
  return (
    <article ref={card} class={wide ? "card wide" : "card"} aria-label={title}>
      <header>
        <div class="card-title">
          <h3 title={description ? `${title}\n\n${description}` : title}>{title}</h3>
          {subtitle && <p>{subtitle}</p>}
        </div>
        {seen.current && actions && <div class="card-actions">{actions}</div>}
      </header>
      <InView.Provider value={inView}>
        <Boundary>{seen.current ? children : <div class="placeholder" />}</Boundary>
      </InView.Provider>
    </article>
  );
}

export function Dialog({
  title,
  onClose,
  children,
}: {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
}) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <header>
        <h2>{title}</h2>
        <IconButton icon="close" label="Close" onClick={() => dialog.current?.close()} />
      </header>
      {children}
    </dialog>
  );
}
