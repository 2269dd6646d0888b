// Inputs. Most take a Param or a signal as `state`, and both read and set it.
import type { ComponentChildren } from "preact";
import { useId, useRef } from "preact/hooks";
import { matcher } from "./format";
import { useShortcut } from "./hooks";
import { Icon, type IconName } from "./Icon";
import type { Param } from "./url";

export function IconButton(props: {
  icon: IconName;
  label: string;
  onClick: () => void;
  pressed?: boolean;
  disabled?: boolean;
}) {
  const { icon, label, pressed, ...rest } = props;
  return (
    <button type="button" class="icon-button" title={label} aria-label={label} aria-pressed={pressed} {...rest}>
      <Icon name={icon} />
    </button>
  );
}

export function Button(props: {
  onClick: () => void;
  children: ComponentChildren;
  kind?: "primary" | "quiet";
  title?: string;
}) {
  const { kind = "", ...rest } = props;
  return <button type="button" class={`button ${kind}`} {...rest} />;
}

export function Toggle({ state, label, title }: { state: Param<boolean>; label: string; title?: string }) {
  const flip = () => {
    state.value = !state.value;
  };
  return (
    <button type="button" class="button" aria-pressed={state.value} title={title} onClick={flip}>
      {label}
    </button>
  );
}

export function Segmented<T extends string>(props: { state: Param<T>; label: string; choices: Record<T, string> }) {
  const name = useId();
  return (
    <div class="segmented" role="radiogroup" aria-label={props.label}>
      {(Object.entries(props.choices) as [T, string][]).map(([value, text]) => (
        <label key={value}>
          <input
            type="radio"
            name={name}
            checked={props.state.value === value}
            onChange={() => {
              props.state.value = value;
            }}
          />
          {text}
        </label>
      ))}
    </div>
  );
}

export function Select(props: {
  label: string;
  value: string;
  choices: [value: string, text: string][];
  onChange: (value: string) => void;
}) {
  return (
    <label class="field">
      <span>{props.label}</span>
      <select
        aria-label={props.label}
        value={props.value}
        onChange={(event) => props.onChange(event.currentTarget.value)}
      >
        {props.choices.map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}

interface SearchProps {
  state: Param<string>;
  label: string;
  shortcut?: string;
  /** Whether it is matched as plain text, and never as a regular expression. */
  literal?: boolean;
  onInput?: () => void;
  onEnter?: (event: KeyboardEvent) => void;
}

export function SearchBox({ state, label, shortcut, literal, onInput, onEnter }: SearchProps) {
  const input = useRef<HTMLInputElement>(null);
  useShortcut(shortcut, () => input.current?.select());
  return (
    <label class="search">
      <Icon name="search" />
      <input
        ref={input}
        type="search"
        placeholder={label}
        aria-label={label}
        spellcheck={false}
        value={state.value}
        onInput={(event) => {
          state.value = event.currentTarget.value;
          onInput?.();
        }}
        onKeyDown={(event) => event.key === "Enter" && onEnter?.(event)}
      />
      {!literal && !matcher(state.value).isRegex && (
        <small title="This is not a regular expression, so it is matched as plain text.">text</small>
      )}
      {shortcut && !state.value && <kbd>{shortcut}</kbd>}
    </label>
  );
}

export function Swatch({ colour }: { colour: string }) {
  return <span class="swatch" style={{ background: colour }} />;
}

/** A button that opens a short list of actions. */
export function Menu({ icon, label, actions }: { icon: IconName; label: string; actions: Record<string, () => void> }) {
  const menu = useRef<HTMLDetailsElement>(null);
  const close = () => menu.current?.removeAttribute("open");
  return (
    <details
      class="menu"
      ref={menu}
      onFocusOut={(event) => menu.current?.contains(event.relatedTarget as Node) || close()}
      onKeyDown={(event) => event.key === "Escape" && close()}
    >
      <summary class="icon-button" title={label} aria-label={label}>
        <Icon name={icon} />
      </summary>
      <div>
        {Object.entries(actions).map(([text, act]) => (
          <button
            key={text}
            type="button"
            // Safari gives a clicked button no focus, which would close the menu before the click lands.
            onMouseDown={(event) => event.preventDefault()}
            onClick={() => {
              close();
              act();
            }}
          >
            {text}
          </button>
        ))}
      </div>
    </details>
  );
}
