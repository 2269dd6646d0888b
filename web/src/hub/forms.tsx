// Fields, and forms that send them.
import { signal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { Button, Segmented } from "../shared/controls";
import { Banner, Dialog } from "../shared/surfaces";

export const NAME_RULE = {
  pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,62}",
  title: "Letters, digits, dots, dashes and underscores",
  required: true,
};

/** The open dialog. It is rendered outside the page, so that refreshing a list does not close it. */
export const dialog = signal<VNode | null>(null);

export function open(content: VNode | null): void {
  dialog.value = content;
}

/** A form's values, and the props that tie a field to one of them. */
export function useDraft<T extends object>(initial: T) {
  const [draft, setDraft] = useState(initial);
  return [draft, binder(draft, (change) => setDraft((old) => ({ ...old, ...change })))] as const;
}

export function binder<T>(draft: T, change: (change: Partial<T>) => void) {
  return <K extends keyof T>(key: K): Bound<T[K]> => ({
    value: draft[key],
    onChange: (value) => change({ [key]: value } as unknown as Partial<T>),
  });
}

export interface Bound<T> {
  value: T;
  onChange: (value: T) => void;
}

/** For a group of fields whose values are one object. */
export const within = <T,>({ value, onChange }: Bound<T>) =>
  binder(value, (change) => onChange({ ...value, ...change }));

interface Labelled {
  label: string;
  hint?: ComponentChildren;
}

function Field({ label, hint, children }: Labelled & { children: (id: string) => ComponentChildren }) {
  const id = useId();
  return (
    <div class="form-field">
      <label for={id}>{label}</label>
      {children(id)}
      {hint && <small>{hint}</small>}
    </div>
  );
}

interface InputOptions {
  type?: "password" | "number" | "datetime-local";
  placeholder?: string;
  required?: boolean;
  pattern?: string;
  title?: string;
  min?: number;
  max?: number | string;
  minLength?: number;
  autocomplete?: string;
  autofocus?: boolean;
}

export function Input({ label, hint, value, onChange, type, ...options }: Labelled & Bound<string> & InputOptions) {
  return (
    <Field label={label} hint={hint}>
      {(id) => (
        <input
          id={id}
          type={(type ?? "text") as "text"}
          step={type === "number" ? "any" : undefined}
          spellcheck={false}
          autocomplete="off"
          value={value}
          onInput={(event) => onChange(event.currentTarget.value)}
          {...options}
        />
      )}
    </Field>
  );
}

export function Choice(props: Labelled & Bound<string> & { choices: [string, string][]; optional?: string }) {
  const isOffered = props.choices.some(([value]) => value === props.value);
  return (
    <Field label={props.label} hint={props.hint}>
      {(id) => (
        <select
          id={id}
          required={!props.optional}
          value={props.value}
          onChange={(event) => props.onChange(event.currentTarget.value)}
        >
          {(props.optional || !props.value) && <option value="">{props.optional ?? "Choose…"}</option>}
          {props.value && !isOffered && <option value={props.value}>{props.value}</option>}
          {props.choices.map(([value, text]) => (
            <option key={value} value={value}>
              {text}
            </option>
          ))}
        </select>
      )}
    </Field>
  );
}

export function Switch<T extends string>(props: Bound<T> & { label: string; choices: Record<T, string> }) {
  const state = {
    get value() {
      return props.value;
    },
    set value(value: T) {
      props.onChange(value);
    },
  };
  return <Segmented state={state} label={props.label} choices={props.choices} />;
}

export function Form(props: {
  action: string;
  danger?: boolean;
  onSubmit: () => Promise<unknown>;
  onCancel?: () => void;
  children: ComponentChildren;
}) {
  const [state, setState] = useState<{ busy?: boolean; error?: string }>({});
  const submit = async (event: Event) => {
    event.preventDefault();
    setState({ busy: true });
    try {
      await props.onSubmit();
      setState({});
    } catch (error) {
      setState({ error: (error as Error).message });
    }
  };
  return (
    <form class="form" onSubmit={submit}>
      {props.children}
      <footer>
        {state.error && <Banner level="error">{state.error}</Banner>}
        <div>
          <button type="submit" class={`button ${props.danger ? "danger" : "primary"}`} disabled={state.busy}>
            {props.action}
          </button>
          {props.onCancel && <Button onClick={props.onCancel}>Cancel</Button>}
        </div>
      </footer>
    </form>
  );
}

/** It closes when `onSubmit` succeeds, unless that has opened another dialog. */
export function FormDialog({ title, onSubmit, ...rest }: { title: string } & Parameters<typeof Form>[0]) {
  const submit = async () => {
    const own = dialog.peek();
    await onSubmit();
    if (dialog.peek() === own) open(null);
  };
  return (
    <Dialog title={title} onClose={() => open(null)}>
      <Form {...rest} onSubmit={submit} onCancel={() => open(null)} />
    </Dialog>
  );
}

export function confirm(
  action: string,
  name: string,
  consequence: string,
  act: () => Promise<unknown>,
  button = action,
): void {
  open(
    <FormDialog title={`${action} ${name}?`} action={button} danger onSubmit={act}>
      <p>{consequence}</p>
    </FormDialog>,
  );
}

/** Runs an action that has no form, and shows any error in a dialog. */
export function attempt(failure: string, act: Promise<unknown>): void {
  act.catch((error: Error) =>
    open(
      <Dialog title={failure} onClose={() => open(null)}>
        <Banner level="error">{error.message}</Banner>
      </Dialog>,
    ),
  );
}

export function SecretDialog({ title, secret }: { title: string; secret: string }) {
  const [copied, setCopied] = useState(false);
  return (
    <Dialog title={title} onClose={() => open(null)}>
      <div class="form">
        <p>Copy it now. The hub keeps only a digest, and cannot show it again.</p>
        <code class="secret">{secret}</code>
        {/* Only pages on HTTPS or localhost have a clipboard. */}
        {navigator.clipboard && (
          <footer>
            <div>
              <Button kind="primary" onClick={() => navigator.clipboard.writeText(secret).then(() => setCopied(true))}>
                {copied ? "Copied" : "Copy"}
              </Button>
            </div>
          </footer>
        )}
      </div>
    </Dialog>
  );
}
